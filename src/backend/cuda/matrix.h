#pragma once

#include <mutex>
#include <vector>

#include "backend/cuda/weights.h"
#include "core/thread_pool.h"

namespace treadle::cuda {

/// Neighbouring segments of one format, which one kernel multiplies.
struct MatrixPart {
  Buffer memory;
  PackedWeights weights;
  int first_output = 0;
  int outputs = 0;
};

struct PackedMatrix : Matrix {
  using Matrix::Matrix;

  /// A gated matrix is one part, in which each gate's row is followed by its value's.
  bool gated = false;
  std::vector<MatrixPart> parts;
  std::vector<int> segment_rows;  ///< For one expert.
};

/// Reads slices of rows on several threads, and repacks them on the GPU.
class MatrixLoader {
 public:
  MatrixLoader(Backend& memory, Device& device, int threads);

  std::unique_ptr<Matrix> load(std::span<const SharedSource> segments, Merge merge, int experts);

 private:
  struct Lane {
    RowBlock rows;
    PinnedMemory pinned;
    Event copied;
  };

  MatrixPart load_part(std::span<const SharedSource> segments, bool gated, int experts);
  void send(Lane& lane, const Buffer& staging, Repack job);

  Backend& memory_;
  Device& device_;
  ThreadPool pool_;
  std::vector<Lane> lanes_;
  std::mutex stream_mutex_;
};

}  // namespace treadle::cuda
