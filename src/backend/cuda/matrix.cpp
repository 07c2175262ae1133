#include "backend/cuda/matrix.h"

#include <algorithm>
#include <cstring>

#include "core/arithmetic.h"
#include "core/error.h"

namespace treadle::cuda {
namespace {

constexpr int kMaxThreads = 16;
constexpr size_t kSliceBytes = 1 << 20;
constexpr size_t kArrayAlignment = 16;
constexpr size_t kStagingBytes = kSliceBytes + 3 * kArrayAlignment;

/// The narrowest layout that holds all of the segments.
PackedWeights common_layout(std::span<const SharedSource> segments) {
  PackedWeights layout;
  for (const SharedSource& segment : segments) {
    const WeightFormat& format = segment->format();
    if (format.is_dense() || format.kind != segments[0]->format().kind) return {.bits = kDenseBits};
    layout.float_codes = format.kind != WeightFormat::Kind::affine;
    layout.bits = std::max(layout.bits, format.bits);
    layout.grids =
        std::max(layout.grids, divide_up(kBlockColumns, format.group_size * (layout.float_codes ? 2 : 1)));
  }
  return layout;
}

bool share_layout(const SharedSource& first, const SharedSource& second) {
  const PackedWeights one = common_layout({&first, 1});
  const PackedWeights other = common_layout({&second, 1});
  return one.bits == other.bits && one.grids == other.grids && one.float_codes == other.float_codes;
}

int count_rows(std::span<const SharedSource> segments) {
  int rows = 0;
  for (const SharedSource& segment : segments) rows += segment->rows();
  return rows;
}

}  // namespace

MatrixLoader::MatrixLoader(Backend& memory, Device& device, int threads)
    : memory_(memory), device_(device), pool_(std::min(threads, kMaxThreads)), lanes_(pool_.size()) {}

std::unique_ptr<Matrix> MatrixLoader::load(std::span<const SharedSource> segments, Merge merge, int experts) {
  const bool gated = merge == Merge::gated;
  if (experts > 1 && !gated && segments.size() > 1)
    fail(ErrorKind::internal, "on the GPU, experts are gated or of one segment");
  auto matrix =
      std::make_unique<PackedMatrix>(count_rows(segments) / experts / (gated ? 2 : 1), segments[0]->cols());
  matrix->gated = gated;
  for (const SharedSource& segment : segments) matrix->segment_rows.push_back(segment->rows() / experts);
  for (size_t first = 0, end = 0; first < segments.size(); first = end) {
    while (end < segments.size() && (gated || share_layout(segments[first], segments[end]))) ++end;
    matrix->parts.push_back(load_part(segments.subspan(first, end - first), gated, experts));
    matrix->parts.back().first_output = count_rows(segments.first(first));
  }
  // Kernels read weights before they wait for earlier kernels.
  check(cudaStreamSynchronize(device_.stream()), "load weights");
  return matrix;
}

MatrixPart MatrixLoader::load_part(std::span<const SharedSource> segments, bool gated, int experts) {
  const int rows = count_rows(segments) / experts;
  const int cols = segments[0]->cols();
  MatrixPart part{.weights = common_layout(segments), .outputs = gated ? rows / 2 : rows};
  PackedWeights& weights = part.weights;
  weights.tiles = divide_up(rows, kTileRows);
  weights.blocks = divide_up(cols, kBlockColumns);
  weights.experts = experts;
  part.memory = memory_.allocate(weights.tile_bytes() * weights.tiles * experts);
  weights.data = part.memory.as<uint8_t>();
  if (rows % kTileRows != 0)
    check(cudaMemsetAsync(weights.data, 0, part.memory.bytes(), device_.stream()), "clear memory");

  struct Slice {
    const MatrixSource* source;
    Repack job;
  };
  std::vector<Slice> slices;
  const int step = gated ? 2 : 1;
  int origin = 0;
  for (const SharedSource& segment : segments) {
    const auto slice_rows = static_cast<int>(kSliceBytes / segment->format().row_bytes(cols));
    if (slice_rows == 0) fail("a matrix with {} inputs is too wide for the GPU", cols);
    for (int first = 0; first < segment->rows(); first += slice_rows) {
      slices.push_back({segment.get(),
                        {.format = segment->format(),
                         .rows = std::min(slice_rows, segment->rows() - first),
                         .cols = cols,
                         .target = weights,
                         .first_row = first,
                         .expert_rows = segment->rows() / experts,
                         .origin = origin,
                         .row_step = step}});
    }
    origin += gated ? 1 : segment->rows();
  }

  const Buffer staging = memory_.allocate(kStagingBytes);
  pool_.run(static_cast<int>(slices.size()), [&](int index, int thread) {
    const Slice& slice = slices[index];
    slice.source->read(slice.job.first_row, slice.job.rows, lanes_[thread].rows);
    send(lanes_[thread], staging, slice.job);
  });
  return part;
}

void MatrixLoader::send(Lane& lane, const Buffer& staging, Repack job) {
  if (!lane.pinned) {
    lane.copied = make_event();
    lane.pinned = make_pinned(kStagingBytes);
  }
  check(cudaEventSynchronize(lane.copied.get()), "load weights");
  size_t used = 0;
  const auto stage = [&](const std::vector<uint8_t>& array) {
    const size_t offset = used;
    std::ranges::copy(array, reinterpret_cast<uint8_t*>(lane.pinned.get()) + offset);
    used += round_up(array.size(), kArrayAlignment);
    return staging.as<uint8_t>() + offset;
  };
  job.values = stage(lane.rows.values);
  job.scales = stage(lane.rows.scales);
  job.biases = stage(lane.rows.biases);

  const std::scoped_lock lock(stream_mutex_);
  check(cudaMemcpyAsync(staging.data(), lane.pinned.get(), used, cudaMemcpyHostToDevice, device_.stream()),
        "load weights");
  check(cudaEventRecord(lane.copied.get(), device_.stream()), "record an event");
  repack(device_, job);
}

}  // namespace treadle::cuda
