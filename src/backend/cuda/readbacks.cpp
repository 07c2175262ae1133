#include "backend/cuda/readbacks.h"

#include <algorithm>
#include <bit>

namespace treadle::cuda {

class Readbacks::Copy : public Readback {
 public:
  Copy(Readbacks& owner, const void* source, size_t bytes)
      : owner_(owner), slot_(owner.take_slot(bytes)), bytes_(bytes) {
    check(cudaMemcpyAsync(slot_.memory.get(), source, bytes, cudaMemcpyDeviceToHost, owner.stream_),
          "copy to the host");
    check(cudaEventRecord(slot_.copied.get(), owner.stream_), "record an event");
  }
  // An unfinished copy does no harm: the slot's next one is queued behind it.
  ~Copy() override {
    const std::scoped_lock lock(owner_.mutex_);
    owner_.idle_.push_back(std::move(slot_));
  }

  bool ready() const override { return cudaEventQuery(slot_.copied.get()) != cudaErrorNotReady; }
  std::span<const std::byte> bytes() const override {
    check(cudaEventSynchronize(slot_.copied.get()), "run");
    return arrival().second;
  }
  std::pair<cudaEvent_t, std::span<const std::byte>> arrival() const {
    return {slot_.copied.get(), std::as_bytes(std::span(slot_.memory.get(), bytes_))};
  }

 private:
  Readbacks& owner_;
  Slot slot_;
  size_t bytes_;
};

std::unique_ptr<Readback> Readbacks::start(const void* source, size_t bytes) {
  return std::make_unique<Copy>(*this, source, bytes);
}

std::pair<cudaEvent_t, std::span<const std::byte>> Readbacks::arrival_of(const Readback& readback) {
  return static_cast<const Copy&>(readback).arrival();
}

Readbacks::Slot Readbacks::take_slot(size_t bytes) {
  constexpr size_t kLeastCapacity = 1 << 20;
  const std::scoped_lock lock(mutex_);
  const auto fitting = std::ranges::find_if(idle_, [&](const Slot& slot) { return slot.capacity >= bytes; });
  if (fitting == idle_.end()) {
    const size_t capacity = std::bit_ceil(std::max(bytes, kLeastCapacity));
    return {make_pinned(capacity), capacity, make_event()};
  }
  Slot slot = std::move(*fitting);
  idle_.erase(fitting);
  return slot;
}

}  // namespace treadle::cuda
