#include "cli/offline_batch.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "cli/terminal.h"
#include "core/error.h"
#include "core/system.h"

namespace treadle {
namespace {

// Enough to keep the largest default batch full.
constexpr size_t kLeastUnderWay = 512;
// Finished replies wait in memory behind a long one, up to this many times as many as are under way.
constexpr size_t kBacklogFactor = 16;

struct Slot {
  size_t line = 0;
  Json id;
  Reply reply;        // The engine's thread owns it until `done`.
  bool done = false;  // Guarded by the mutex of Completions.
};

/// Shared with the engine's thread, which may still report after the batch has been given up.
struct Completions {
  std::mutex mutex;
  std::condition_variable changed;
  size_t count = 0;
};

Json describe(const Slot& slot, size_t index) {
  Json result = Json::object({{"index", index}});
  if (!slot.id.is_null()) result.set("id", slot.id);
  const Reply& reply = slot.reply;
  if (reply.error) {
    result.set("error", reply.error->what());
    return result;
  }
  if (!reply.reasoning.empty()) result.set("reasoning", reply.reasoning);
  result.set("text", reply.text);
  result.set("finish_reason", reply.finish == Finish::length ? "length" : "stop");
  result.set("prompt_tokens", reply.usage.prompt_tokens);
  result.set("completion_tokens", reply.usage.generated_tokens);
  Json& ids = result.set("token_ids", Json::array());
  for (const Token& token : reply.tokens) ids.push_back(token.id);
  return result;
}

/// A bounded window of requests, whose replies are printed from its front.
class Window {
 public:
  Window(Model& model, const PromptsFile& file, const BatchSettings& settings)
      : model_(model),
        file_(file),
        verbose_(settings.verbose),
        most_under_way_(std::max(kLeastUnderWay, 2 * static_cast<size_t>(settings.max_sequences))) {
    show_progress();
  }

  void submit(PromptsFile::Entry entry) {
    while (printed_ + slots_.size() - finished_ >= most_under_way_ ||
           slots_.size() >= kBacklogFactor * most_under_way_) {
      collect();
    }
    const auto slot = std::make_shared<Slot>(Slot{entry.line, std::move(entry.id)});
    model_.submit({std::move(entry.request)}, [slot, completions = completions_](const Event& event) {
      slot->reply.add(event);
      if (event.kind != Event::Kind::end) return;
      const std::lock_guard lock(completions->mutex);
      slot->done = true;
      ++completions->count;
      completions->changed.notify_one();
    });
    slots_.push_back(slot);
  }

  void finish() {
    while (!slots_.empty()) collect();
    const double seconds = seconds_now() - start_;
    if (verbose_) {
      std::fputs(fmt::format("{} prompt and {} generated tokens in {:.2f} s\n", prompt_tokens_,
                             generated_tokens_, seconds)
                     .c_str(),
                 stderr);
    }
    if (first_failure_) {
      fail(first_failure_->kind(), "{} of {} requests failed; the first is {}", failures_, printed_,
           first_failure_->what());
    }
  }

 private:
  /// Waits for a request to end, and prints the replies that are then in order.
  void collect() {
    std::unique_lock lock(completions_->mutex);
    completions_->changed.wait(lock, [this] { return completions_->count > finished_; });
    finished_ = completions_->count;
    ptrdiff_t ready = std::ranges::find(slots_, false, &Slot::done) - slots_.begin();
    lock.unlock();
    for (; ready > 0; --ready) print_front();
    show_progress();
  }

  void print_front() {
    const Slot& slot = *slots_.front();
    prompt_tokens_ += slot.reply.usage.prompt_tokens;
    generated_tokens_ += slot.reply.usage.generated_tokens;
    if (slot.reply.error && failures_++ == 0) first_failure_ = file_.error_at(slot.line, *slot.reply.error);
    bar_.make_way_for_output();
    print(describe(slot, printed_++).dump() + "\n");
    slots_.pop_front();
  }

  void show_progress() {
    if (verbose_) bar_.update("Prompts", finished_, file_.size());
  }

  Model& model_;
  const PromptsFile& file_;
  bool verbose_;
  size_t most_under_way_;
  std::shared_ptr<Completions> completions_ = std::make_shared<Completions>();
  std::deque<std::shared_ptr<Slot>> slots_;
  ProgressBar bar_{ProgressBar::Unit::items};
  double start_ = seconds_now();
  size_t finished_ = 0;
  size_t printed_ = 0;
  size_t prompt_tokens_ = 0;
  size_t generated_tokens_ = 0;
  size_t failures_ = 0;
  std::optional<Error> first_failure_;
};

}  // namespace

void run_offline_batch(Model& model, PromptsFile& file, const BatchSettings& settings) {
  file.for_each(settings.defaults, [&](PromptsFile::Entry entry) {
    try {
      entry.request.prompt = settings.style.apply(std::move(entry.request.prompt), model);
      model.check(entry.request);
    } catch (const Error& error) {
      throw file.error_at(entry.line, error);
    }
  });
  Window window(model, file, settings);
  file.for_each(settings.defaults, [&](PromptsFile::Entry entry) {
    entry.request.prompt = settings.style.apply(std::move(entry.request.prompt), model);
    window.submit(std::move(entry));
  });
  window.finish();
}

}  // namespace treadle
