#include "backend/cuda/sampler.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <exception>
#include <mutex>

#include "backend/cuda/readbacks.h"
#include "backend/cuda/sample.h"
#include "core/arithmetic.h"
#include "core/error.h"

namespace treadle::cuda {
namespace {

size_t mask_words(const SampleOp& op) {
  return divide_up(op.logits.cols, 32);
}

size_t most_array_bytes(const SampleOp& op) {
  size_t bytes = 0;
  for (const SampleRow& row : op.rows) {
    bytes +=
        (row.adjustments.size() + (row.late ? LateSettings::kMoreAdjustments : 0)) * sizeof(LogitAdjustment);
    if (row.late || !row.allowed.empty()) bytes += mask_words(op) * sizeof(uint32_t);
  }
  return bytes;
}

}  // namespace

/// What the driver's thread does. It may call nothing of CUDA's.
struct Sampler::Completion {
  const SampleOp& op;
  const LateSettings& late;
  std::span<const std::byte> arrived;
  std::span<SampleRow> rows;
  std::span<char> room;  ///< What is left for the rows' arrays,
  char* on_device;       ///< and where that will be.
  std::exception_ptr failure;
  std::mutex mutex;
  bool abandoned = false;

  /// Takes over a reference, as the call may come after `Sampler::run` has thrown.
  static void call(void* reference) {
    const std::unique_ptr<std::shared_ptr<Completion>> self(
        static_cast<std::shared_ptr<Completion>*>(reference));
    const std::lock_guard lock((*self)->mutex);
    if (!(*self)->abandoned) (*self)->run();
  }

  /// Returns once nothing of the caller's is in use. Waiting for a stream that has failed would not do that.
  std::exception_ptr abandon() {
    const std::lock_guard lock(mutex);
    abandoned = true;
    return failure;
  }

  template <typename T>
  std::span<const T> stage(std::span<const T> array) {
    if (array.empty()) return {};
    if (array.size_bytes() > room.size())
      fail(ErrorKind::internal, "late sampling settings outgrew their room");
    std::memcpy(room.data(), array.data(), array.size_bytes());
    room = room.subspan(array.size_bytes());
    return {reinterpret_cast<const T*>(std::exchange(on_device, on_device + array.size_bytes())),
            array.size()};
  }

  void run() noexcept {
    try {
      late.complete(arrived);
      std::ranges::copy(op.rows, rows.begin());
      for (SampleRow& row : rows) {
        row.adjustments = stage(row.adjustments);
        row.allowed = stage(row.allowed.first(std::min(row.allowed.size(), mask_words(op))));
      }
    } catch (...) {
      failure = std::current_exception();
      std::ranges::fill(rows, SampleRow{.skipped = true});
    }
  }
};

void Sampler::queue(const SampleOp& op) {
  constexpr int kSliceRows = UploadRing::kMaxBytes / sizeof(SampleRow);
  Sample* results = reserve_results(op.rows.size());
  const LogitAdjustment* adjustments = upload_all(op.rows, &SampleRow::adjustments, adjustments_);
  const uint32_t* masks = upload_all(op.rows, &SampleRow::allowed, masks_);
  for (int first = 0; first < op.logits.rows; first += kSliceRows) {
    const int count = std::min(kSliceRows, op.logits.rows - first);
    const std::span rows(static_cast<SampleRow*>(uploads_.take(count * sizeof(SampleRow))), count);
    std::ranges::copy(op.rows.subspan(first, count), rows.begin());
    for (SampleRow& row : rows) {
      row.adjustments = {adjustments, row.adjustments.size()};
      adjustments += row.adjustments.size();
      row.allowed = {masks, row.allowed.size()};
      masks += row.allowed.size();
    }
    sample(device_,
           {op.logits.slice_rows(first, count), rows, op.tokens == nullptr ? nullptr : op.tokens + first,
            op.token_map, op.chances == nullptr ? nullptr : op.chances + first},
           may_weigh_every_token(rows), results + first);
  }
  check(cudaEventRecord(sampled_.get(), device_.stream()), "record an event");
}

std::span<const Sample> Sampler::results() {
  check(cudaEventSynchronize(sampled_.get()), "run");
  return {reinterpret_cast<Sample*>(results_.get()), result_count_};
}

std::span<const Sample> Sampler::run(const SampleOp& op, const LateSettings& late) {
  const size_t array_bytes = most_array_bytes(op);
  reserve_late_room(op.rows.size_bytes(), array_bytes);
  Sample* target = reserve_results(op.rows.size());
  const bool weighs_all = may_weigh_every_token(op.rows);
  const auto [arrival, arrived] = Readbacks::arrival_of(late.awaited);
  const std::span rows(reinterpret_cast<SampleRow*>(late_room_.get()), op.rows.size());
  char* arrays = late_room_.get() + rows.size_bytes();
  const auto completion = std::make_shared<Completion>(
      op, late, arrived, rows, std::span(arrays, array_bytes), late_arrays_.as<char>());

  cudaStream_t side = side_stream_.get();
  check(cudaStreamWaitEvent(side, arrival), "wait for an event");
  check(cudaLaunchHostFunc(side, Completion::call, new std::shared_ptr(completion)), "queue a call");
  std::span<const Sample> samples;
  try {
    check(cudaMemcpyAsync(late_arrays_.data(), arrays, array_bytes, cudaMemcpyHostToDevice, side),
          "copy from the host");
    check(cudaEventRecord(handed_over_.get(), side), "record an event");
    check(cudaStreamWaitEvent(device_.stream(), handed_over_.get()), "wait for an event");
    sample(device_, {op.logits, rows, op.tokens, op.token_map, op.chances}, weighs_all, target);
    check(cudaEventRecord(sampled_.get(), device_.stream()), "record an event");
    samples = results();
  } catch (...) {
    cudaStreamSynchronize(side);
    completion->abandon();
    throw;
  }
  if (const std::exception_ptr failure = completion->abandon()) std::rethrow_exception(failure);
  return samples;
}

Sample* Sampler::reserve_results(size_t count) {
  if (count > result_capacity_) {
    check(cudaEventSynchronize(sampled_.get()), "run");
    const size_t capacity = std::bit_ceil(std::max<size_t>(count, 256));
    results_ = make_pinned(capacity * sizeof(Sample));
    result_capacity_ = capacity;
  }
  result_count_ = count;
  return reinterpret_cast<Sample*>(results_.get());
}

void Sampler::reserve_late_room(size_t row_bytes, size_t array_bytes) {
  if (row_bytes + array_bytes > late_capacity_) {
    const size_t capacity = std::bit_ceil(row_bytes + array_bytes);
    late_room_ = make_pinned(capacity);
    late_capacity_ = capacity;
  }
  if (array_bytes <= late_arrays_.bytes()) return;
  late_arrays_ = memory_.allocate(std::bit_ceil(array_bytes));
  // Memory is allocated in the first stream's order.
  check(cudaEventRecord(handed_over_.get(), device_.stream()), "record an event");
  check(cudaStreamWaitEvent(side_stream_.get(), handed_over_.get()), "wait for an event");
}

template <typename T>
const T* Sampler::upload_all(std::span<const SampleRow> rows, std::span<const T> SampleRow::*array,
                             Buffer& target) {
  std::vector<T> all;
  for (const SampleRow& row : rows) all.insert(all.end(), (row.*array).begin(), (row.*array).end());
  const size_t bytes = all.size() * sizeof(T);
  if (bytes > target.bytes()) target = memory_.allocate(std::bit_ceil(bytes));
  uploads_.upload(target.data(), all.data(), bytes);
  return target.as<T>();
}

}  // namespace treadle::cuda
