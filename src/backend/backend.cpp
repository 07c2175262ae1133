#include "backend/backend.h"

#include "core/error.h"
#include "core/system.h"

namespace treadle {
namespace {

class FinishedReadback : public Readback {
 public:
  explicit FinishedReadback(std::vector<std::byte> bytes) : bytes_(std::move(bytes)) {}

  bool ready() const override { return true; }
  std::span<const std::byte> bytes() const override { return bytes_; }

 private:
  std::vector<std::byte> bytes_;
};

}  // namespace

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

void* Backend::find_set(std::string_view set_name) const {
  for (const auto& [offered, set] : sets_) {
    if (offered == set_name) return set;
  }
  fail(ErrorKind::internal, "the {} back end has no {} ops", name(), set_name);
}

std::unique_ptr<Readback> Backend::read_back(const void* source, size_t bytes) {
  std::vector<std::byte> copy(bytes);
  download(copy.data(), source, bytes);
  return std::make_unique<FinishedReadback>(std::move(copy));
}

std::span<const Sample> Backend::sample_late(const SampleOp& op, const LateSettings& late) {
  late.complete(late.awaited.bytes());
  sample(op);
  return samples();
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

}  // namespace treadle
