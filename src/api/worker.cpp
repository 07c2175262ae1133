#include "api/worker.h"

#include <future>

#include "core/error.h"
#include "core/log.h"
#include "core/system.h"

namespace treadle {

bool Mailbox::post(Task task) {
  const std::lock_guard lock(mutex_);
  if (closed_) return false;
  tasks_.push_back(std::move(task));
  changed_.notify_one();
  return true;
}

bool Mailbox::take(std::vector<Task>& tasks, std::optional<double> seconds) {
  std::unique_lock lock(mutex_);
  const auto has_news = [this] { return closed_ || !tasks_.empty(); };
  if (!seconds) changed_.wait(lock, has_news);
  if (seconds > 0) changed_.wait_for(lock, std::chrono::duration<double>(*seconds), has_news);
  tasks.swap(tasks_);
  return !closed_;
}

void Mailbox::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_one();
}

Worker::Worker(Backend& backend, const LoadedNetwork& model, const EngineSettings& settings)
    : backend_(backend), engine_(backend, model, settings), watchdog_(backend, model) {
  take_snapshot();
  thread_ = std::thread([this] { run(); });
}

Worker::~Worker() {
  mailbox_->close();
  thread_.join();
}

void Worker::call(FunctionRef<void(Engine&)> task) {
  if (std::this_thread::get_id() == thread_.get_id())
    fail("this function cannot be called from an event handler");
  const auto job = std::make_shared<std::packaged_task<void(Engine&)>>([&](Engine& engine) {
    task(engine);
    take_snapshot();
  });
  std::future<void> done = job->get_future();
  if (!mailbox_->post([job](Engine& engine) { (*job)(engine); }))
    fail(ErrorKind::unavailable, "the model is being unloaded");
  done.get();
}

void Worker::run() {
  for (bool open = true; open;) {
    std::vector<Mailbox::Task> tasks;
    open = mailbox_->take(tasks, engine_.idle() ? watchdog_.patience() : 0);
    if (const std::lock_guard lock(mutex_); step_start_ == 0 && tasks.empty())
      step_start_ = seconds_now();  // A device that hangs may first do so under the watchdog.
    for (const Mailbox::Task& task : tasks) attempt([&] { task(engine_); });
    if (!tasks.empty()) take_snapshot();
    if (open && !engine_.idle()) attempt([this] { engine_.step(); });
    watchdog_.check(engine_.counts());
    take_snapshot();
  }
  engine_.cancel_all();
}

void Worker::attempt(FunctionRef<void()> work) {
  try {
    work();
  } catch (...) {
    // The engine deals with failed steps itself, so this is a last resort.
    log_line("error", current_error().what());
    engine_.cancel_all();
  }
}

void Worker::take_snapshot() {
  const KvCache& cache = engine_.cache();
  const std::optional<DiskCache>& disk = cache.disk();
  const EngineCounts& counts = engine_.counts();
  const std::lock_guard lock(mutex_);
  step_start_ = engine_.idle() ? 0 : seconds_now();
  snapshot_.cache_capacity = cache.capacity();
  snapshot_.stats = {.active_bytes = backend_.allocated_bytes() - cache.cached_bytes(),
                     .cached_bytes = cache.cached_bytes(),
                     .peak_bytes = backend_.peak_bytes(),
                     .memory_limit = cache.limits().total,
                     .cache_limit = std::min(cache.limits().cached, cache.capacity()),
                     .running = static_cast<int>(engine_.scheduler().running().size()),
                     .waiting = static_cast<int>(engine_.scheduler().waiting().size()),
                     .steps = counts.steps,
                     .prompt_tokens = counts.prompt_tokens,
                     .cached_tokens = counts.reused_tokens,
                     .generated_tokens = counts.generated_tokens,
                     .cache_hits = counts.cache_hits,
                     .cache_misses = counts.cache_misses,
                     .evictions = cache.evictions(),
                     .preemptions = engine_.scheduler().preemptions(),
                     .disk_bytes = disk ? disk->bytes() : 0,
                     .disk_hits = cache.disk_hits(),
                     .disk_writes = disk ? disk->files_written() : 0,
                     .images = counts.images,
                     .clips = counts.clips,
                     .encoded_items = counts.encoded_items,
                     .encoder_cache_hits = counts.encoder_cache_hits,
                     .draft_rounds = counts.draft_rounds,
                     .drafted_tokens = counts.drafted_tokens,
                     .accepted_drafts = counts.accepted_drafts,
                     .fault = watchdog_.fault()};
}

Worker::Snapshot Worker::snapshot() const {
  const std::lock_guard lock(mutex_);
  Snapshot snapshot = snapshot_;
  snapshot.stats.step_seconds = step_start_ > 0 ? seconds_now() - step_start_ : 0;
  return snapshot;
}

}  // namespace treadle
