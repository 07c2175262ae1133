#include "engine/media_stage.h"

#include <algorithm>
#include <bit>

#include "core/error.h"
#include "core/system.h"
#include "models/encoders/encoder.h"

namespace treadle {

/// An item's rows and the work on them, shared by the sequences that need them. It all stops with the last.
struct ItemHold {
  std::optional<ItemCache::Key> key;  ///< Absent if it is not to be cached.
  bool encoded = false;
  PageLease rows;
  std::shared_ptr<const EncoderInput> input;
  std::shared_future<std::shared_ptr<const EncoderInput>> preparation;
  PageLease work_memory;
  std::optional<EncoderWork> work;
};

namespace {

constexpr size_t kPreparingThreads = 4;

bool has_ended(const auto& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

std::vector<Tensor> outputs_of(const PromptItem& item, const PageLease& rows) {
  return item.encoder->outputs_in(rows.page()->data(), item.rows);
}

/// The first token whose embedding is missing.
int first_missing(const Sequence& sequence) {
  for (size_t index = 0; index < sequence.holds.size(); ++index) {
    const PromptItem& item = sequence.job.media[index];
    const bool encoded = sequence.holds[index] && sequence.holds[index]->encoded;
    if (!encoded && item.end() > sequence.cache.length()) return item.begin();
  }
  return std::numeric_limits<int>::max();
}

double weights_per_row(const Parameters& parameters) {
  return static_cast<double>(parameters.count) * static_cast<double>(parameters.step_bytes) /
         static_cast<double>(std::max<size_t>(parameters.stored_bytes, 1));
}

}  // namespace

MediaStage::MediaStage(Backend& backend, const LoadedNetwork& model, const SchedulerLimits& limits,
                       KvCache& cache, Scheduler& scheduler, Delivery& delivery, EngineCounts& counts)
    : backend_(backend),
      limits_(limits),
      row_cost_(std::max(weights_per_row(model.parameters), weights_per_row(model.encoders.parameters))),
      cache_(cache),
      scheduler_(scheduler),
      delivery_(delivery),
      counts_(counts),
      step_(backend, 1),
      images_(model.encoders.images.get()) {}

void MediaStage::count(const Job& job) {
  for (const PromptItem& item : job.media) ++(item.encoder == images_ ? counts_.images : counts_.clips);
}

void MediaStage::advance() {
  std::erase_if(preparations_, [](const Preparation& one) { return has_ended(one); });
  std::erase_if(unfinished_, [](const auto& entry) { return entry.second.expired(); });
  for (const SharedSequence& sequence : scheduler_.running()) claim_items(*sequence);
  Hold hold = under_way_.lock();
  if (!hold) under_way_ = hold = start_next();
  if (hold) guarded(hold, [&] { encode(*hold); });
  for (const SharedSequence& sequence : scheduler_.running()) {
    if (!sequence->holds.empty()) sequence->ready = first_missing(*sequence);
  }
}

void MediaStage::claim_items(Sequence& sequence) {
  if (sequence.ended || sequence.cache.restoring()) return;
  for (size_t index = 0; index < sequence.holds.size(); ++index) {
    PromptItem& item = sequence.job.media[index];
    Hold& hold = sequence.holds[index];
    if (item.end() <= sequence.cache.length()) {
      item.input.reset();
      if (std::exchange(hold, nullptr) != nullptr) cache_.trim();
      continue;
    }
    if (item.begin() >= sequence.cache.length() + limits_.step_rows) return;
    if (!hold) hold = hold_for(sequence.job, item);
    if (hold->encoded) item.input.reset();
    if (hold->encoded || hold->input || hold->preparation.valid() ||
        preparations_.size() >= kPreparingThreads)
      continue;
    hold->preparation = preparations_.emplace_back(std::async(std::launch::async, [prepare = item.prepare] {
      return std::make_shared<const EncoderInput>(prepare());
    }));
  }
}

MediaStage::Hold MediaStage::hold_for(const Job& job, PromptItem& item) {
  Hold hold = std::make_shared<ItemHold>();
  hold->input = item.input;
  if (!job.use_cache) return hold;
  const ItemCache::Key key{job.cache_key, item.digest};
  if (const std::shared_ptr<MemoryPage> page = cache_.items().find(key)) {
    hold = std::make_shared<ItemHold>(ItemHold{.encoded = true, .rows = PageLease(page)});
  } else if (Hold other = unfinished_[key].lock()) {
    hold = std::move(other);
  } else {
    hold->key = key;
    unfinished_[key] = hold;
    return hold;
  }
  ++counts_.encoder_cache_hits;
  return hold;
}

MediaStage::Hold MediaStage::start_next() {
  // Pre-emption shortens the list from its end.
  for (size_t age = 0; age < scheduler_.running().size(); ++age) {
    const SharedSequence sequence = scheduler_.running()[age];
    const auto next =
        std::ranges::find_if(sequence->holds, [](const Hold& one) { return one && !one->encoded; });
    if (sequence->ended || next == sequence->holds.end()) continue;
    Hold hold = *next;
    bool started = false;
    guarded(hold,
            [&] { started = start(sequence, sequence->job.media[next - sequence->holds.begin()], *hold); });
    if (started) return hold;
  }
  return nullptr;
}

bool MediaStage::start(const SharedSequence& sequence, const PromptItem& item, ItemHold& hold) {
  if (hold.preparation.valid() && has_ended(hold.preparation))
    hold.input = std::exchange(hold.preparation, {}).get();
  if (!hold.input) return false;
  const size_t work_bytes = item.encoder->work_bytes(backend_, *hold.input, item.rows);
  const size_t bytes = work_bytes + item.encoder->output_bytes(item.rows);

  // As for keys and values, the young give way to the old, but only to one that can do nothing else.
  const bool stuck = sequence->job.cuts.before(item.begin()) <= sequence->cache.length();
  while (cache_.usage().active + bytes > cache_.capacity() && stuck &&
         scheduler_.running().back() != sequence)
    scheduler_.preempt_youngest();
  if (cache_.usage().active + bytes <= cache_.capacity()) {
    hold.rows = PageLease(cache_.find_room(bytes - work_bytes));
    hold.work_memory = PageLease(cache_.find_room(work_bytes));
  }
  if (!hold.rows.page() || !hold.work_memory.page()) {
    hold.rows = {};
    hold.work_memory = {};
    const bool others_go_on = (scheduler_.running().size() > 1 && !sequence->suspect) || cache_.writing();
    if (!stuck || others_go_on) return false;
    fail(ErrorKind::out_of_memory,
         "encoding it takes {}, more than is free of the {} left for the cache; raise the memory limit or "
         "send less",
         format_bytes(bytes), format_bytes(cache_.capacity()));
  }
  hold.work.emplace(backend_, hold.work_memory.page()->data(), sequence->job.adapter);
  item.encoder->plan(*hold.work, *hold.input, outputs_of(item, hold.rows));
  return true;
}

void MediaStage::encode(ItemHold& hold) {
  // It may take as long as the step that follows could.
  const int rows = scheduler_.running().size() > 1 ? limits_.shared_step_rows : limits_.step_rows;
  hold.work->advance(step_, {encoder_piece_rows(backend_, limits_), rows * row_cost_});
  if (!hold.work->done()) return;
  hold.encoded = true;
  hold.work.reset();
  hold.work_memory = {};
  hold.input.reset();
  under_way_.reset();
  ++counts_.encoded_items;
  if (!hold.key) return;
  unfinished_.erase(*hold.key);
  cache_.items().insert(*hold.key, hold.rows.page());
}

void MediaStage::guarded(const Hold& hold, FunctionRef<void()> call) {
  try {
    call();
  } catch (...) {
    const Error error = current_error();
    for (const SharedSequence& sequence : scheduler_.running()) {
      const auto held = std::ranges::find(sequence->holds, hold);
      if (held == sequence->holds.end()) continue;
      const std::string& name = sequence->job.media[held - sequence->holds.begin()].name;
      delivery_.end(sequence, JobEnd::failed, Error(error.kind(), fmt::format("{}: {}", name, error.what())));
    }
  }
}

void MediaStage::describe(const Sequence& sequence, SpanInput& span) {
  if (sequence.job.media.empty()) return;
  describe_items(sequence.job, span);
  const int span_end = span.past + static_cast<int>(span.tokens.size());
  for (size_t index = 0; index < sequence.holds.size(); ++index) {
    const PromptItem& item = sequence.job.media[index];
    if (item.end() <= span.past || item.begin() >= span_end) continue;
    const std::vector<Tensor> outputs = outputs_of(item, sequence.holds[index]->rows);
    for (int earlier_rows = 0; const auto [begin, end] : item.runs) {
      const int first = std::max(begin, span.past);
      const Piece piece{std::exchange(earlier_rows, earlier_rows + end - begin) + first - begin,
                        std::min(end, span_end) - first};
      if (piece.rows <= 0) continue;
      if (const std::optional<int32_t> stand_in = item.encoder->traits().stand_in)
        std::fill_n(span.tokens.begin() + (first - span.past), piece.rows, *stand_in);
      GivenRows& given = span.embeddings.emplace_back(GivenRows{first - span.past, piece.of(outputs[0])});
      for (const Tensor& deeper : std::span(outputs).subspan(1)) given.deeper.push_back(piece.of(deeper));
    }
  }
}

void MediaStage::wait() const {
  if (under_way_.expired() && !preparations_.empty()) preparations_[0].wait_for(std::chrono::milliseconds(2));
}

int encoder_piece_rows(const Backend& backend, const SchedulerLimits& limits) {
  // Towers are narrow, so it takes more of their rows to fill a GPU.
  return backend.runs_ahead() ? 2 * limits.step_rows : limits.step_rows;
}

size_t encoder_scratch_bytes(const Backend& backend, const Encoders& encoders,
                             const SchedulerLimits& limits) {
  int width = 0;
  for (const Encoder* encoder : {encoders.images.get(), encoders.audio.get()})
    width = std::max(width, encoder == nullptr ? 0 : encoder->traits().scratch_width);
  return sizeof(float) * std::bit_ceil<size_t>(encoder_piece_rows(backend, limits)) * width;
}

}  // namespace treadle
