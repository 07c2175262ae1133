#pragma once

#include <map>

#include "backend/cuda/device.h"

namespace treadle::cuda {

/// The CUDA graphs behind `Backend::replay`. A key's first run is plain, so that it may allocate and so that
/// a shape which never returns costs nothing; its second is recorded.
class Recordings {
 public:
  explicit Recordings(Device& device) : device_(device) {}

  void replay(const ReplayKey& key, FunctionRef<void()> ops);
  void forget(const void* owner);

 private:
  using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  struct Entry {
    std::vector<TileRange> weights;
    Graph graph;
    int scratch_version = 0;
    uint64_t last_use = 0;
  };

  /// Returns the weights that the ops read.
  std::vector<TileRange> run(FunctionRef<void()> ops, std::span<const TileRange> expected);
  /// Null if the driver has no memory for it.
  Graph record(FunctionRef<void()> ops);

  Device& device_;
  std::map<ReplayKey, Entry> entries_;
  uint64_t clock_ = 0;
};

}  // namespace treadle::cuda
