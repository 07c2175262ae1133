#include "backend/cuda/upload_ring.h"

#include <algorithm>
#include <cstring>

#include "core/arithmetic.h"

namespace treadle::cuda {

UploadRing::UploadRing(cudaStream_t stream) : stream_(stream), memory_(make_pinned(kSections * kMaxBytes)) {
  std::ranges::generate(read_, [] { return make_event(); });
}

void* UploadRing::take(size_t bytes) {
  if (used_ + bytes > kMaxBytes) {
    check(cudaEventRecord(read_[section_].get(), stream_), "record an event");
    section_ = (section_ + 1) % kSections;
    used_ = 0;
    check(cudaEventSynchronize(read_[section_].get()), "run");
  }
  void* room = memory_.get() + section_ * kMaxBytes + used_;
  used_ += round_up<size_t>(bytes, 256);
  return room;
}

void UploadRing::upload(void* target, const void* source, size_t bytes) {
  for (size_t done = 0; done < bytes; done += kMaxBytes) {
    const size_t size = std::min(kMaxBytes, bytes - done);
    void* room = std::memcpy(take(size), static_cast<const char*>(source) + done, size);
    check(cudaMemcpyAsync(static_cast<char*>(target) + done, room, size, cudaMemcpyHostToDevice, stream_),
          "copy from the host");
  }
}

}  // namespace treadle::cuda
