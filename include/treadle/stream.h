#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "treadle/model.h"
#include "treadle/speech.h"

namespace treadle {

/// Requests that are under way, whose events the caller takes at its own pace; the engine never waits for it.
/// One thread at a time may read a stream, and any may cancel it. It may outlive its model.
template <typename Item>
class Stream {
 public:
  /// A Stream<Event>. Throws as `Model::submit` does.
  Stream(Model& model, std::vector<Request> requests)
      : open_(requests.size()), generation_(model.submit(std::move(requests), handler())) {}
  /// A Stream<Speech>.
  Stream(Model& model, const SpeechRequest& request)
      : open_(1), generation_(model.submit_speech(request, handler())) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  /// Cancels what is left and waits for its end, so that no `on_logits` runs afterwards.
  ~Stream() {
    if (!finished()) cancel();
    while (next()) continue;
  }

  /// Waits for the next event. Gives nothing once the stream is finished, or if the time runs out first.
  std::optional<Item> next(std::optional<std::chrono::milliseconds> timeout = {}) {
    if (finished()) return std::nullopt;
    std::unique_lock lock(queue_->mutex);
    const auto has_item = [this] { return !queue_->items.empty(); };
    if (!timeout) queue_->arrived.wait(lock, has_item);
    if (timeout && !queue_->arrived.wait_for(lock, *timeout, has_item)) return std::nullopt;
    std::optional<Item> item = std::move(queue_->items.front());
    queue_->items.pop_front();
    if (is_last(*item)) --open_;
    return item;
  }

  /// Whether every request's last event has been taken.
  bool finished() const { return open_ == 0; }
  /// The requests end after the current step, and their last events still come.
  void cancel() const { generation_.cancel(); }

 private:
  struct Queue {
    std::mutex mutex;
    std::condition_variable arrived;
    std::deque<Item> items;
  };

  static bool is_last(const Event& event) { return event.kind == Event::Kind::end; }
  static bool is_last(const Speech& piece) { return piece.end != SpeechEnd::not_yet; }

  std::function<void(const Item&)> handler() const {
    return [queue = queue_](const Item& item) {
      const std::lock_guard lock(queue->mutex);
      queue->items.push_back(item);
      queue->arrived.notify_one();
    };
  }

  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
  size_t open_;
  Generation generation_;
};

}  // namespace treadle
