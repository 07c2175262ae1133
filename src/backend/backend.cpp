#include "backend/backend.h"

#include "core/error.h"
#include "core/system.h"

namespace treadle {

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  std::swap(owner_, other.owner_);
  std::swap(data_, other.data_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

Buffer::~Buffer() {
  if (data_ == nullptr) return;
  owner_->release(data_, bytes_);
  owner_->allocated_ -= bytes_;
}

Buffer Backend::allocate(size_t bytes) {
  if (bytes == 0) return {};
  if (make_room_) make_room_(bytes);
  void* data = acquire(bytes);
  if (data == nullptr) {
    fail(ErrorKind::out_of_memory,
         "out of {} memory: {} more is needed with {} in use; use a smaller or quantised model, or a shorter "
         "context",
         name(), format_bytes(bytes), format_bytes(allocated_));
  }
  allocated_ += bytes;
  if (allocated_ > peak_) peak_ = allocated_.load();
  return {this, data, bytes};
}

std::unique_ptr<Matrix> Backend::load_experts(std::span<const SharedSource>, Merge, int) {
  fail("the {} back end lacks experts", name());
}
void Backend::elementwise(const ElementwiseOp&) {
  fail("the {} back end lacks elementwise", name());
}
void Backend::moe(const MoeOp&) {
  fail("the {} back end lacks moe", name());
}
void Backend::convolution(const ConvolutionOp&) {
  fail("the {} back end lacks convolution", name());
}
void Backend::delta_rule(const DeltaRuleOp&) {
  fail("the {} back end lacks delta_rule", name());
}
void Backend::linear_attention(const LinearAttentionOp&) {
  fail("the {} back end lacks linear_attention", name());
}

void Backend::copy(void* target, const void* source, size_t bytes) {
  std::vector<uint8_t> staged(bytes);
  download(staged.data(), source, bytes);
  upload(target, staged.data(), bytes);
}

}  // namespace treadle
