#include "backend/cuda/recordings.h"

#include <algorithm>

namespace treadle::cuda {
namespace {

constexpr size_t kMaxEntries = 128;

}  // namespace

void Recordings::replay(const ReplayKey& key, FunctionRef<void()> ops) {
  const auto found = entries_.find(key);
  if (found == entries_.end()) {
    std::vector<TileRange> weights = run(ops, {});
    if (entries_.size() == kMaxEntries) {
      entries_.erase(
          std::ranges::min_element(entries_, {}, [](const auto& pair) { return pair.second.last_use; }));
    }
    entries_[key] = {.weights = std::move(weights), .last_use = ++clock_};
    return;
  }
  Entry& entry = found->second;
  if (!entry.graph || entry.scratch_version != device_.scratch_version()) {
    entry.graph = record([&] { run(ops, entry.weights); });
    if (!entry.graph) return ops();
    entry.scratch_version = device_.scratch_version();
  }
  entry.last_use = ++clock_;
  check(cudaGraphLaunch(entry.graph.get(), device_.stream()), "run a recorded step");
}

void Recordings::forget(const void* owner) {
  std::erase_if(entries_, [&](const auto& pair) { return pair.first.owner == owner; });
}

std::vector<TileRange> Recordings::run(FunctionRef<void()> ops, std::span<const TileRange> expected) {
  device_.forecast().start(expected);
  try {
    ops();
  } catch (...) {
    device_.forecast().finish();
    throw;
  }
  return device_.forecast().finish();
}

Recordings::Graph Recordings::record(FunctionRef<void()> ops) {
  using Captured = Owned<cudaGraph_t, cudaGraphDestroy>;
  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(device_.stream(), cudaStreamCaptureModeRelaxed), "record a step");
  try {
    ops();
  } catch (...) {
    cudaStreamEndCapture(device_.stream(), &graph);
    const Captured abandoned(graph);
    throw;
  }
  check(cudaStreamEndCapture(device_.stream(), &graph), "record a step");
  const Captured captured(graph);
  cudaGraphExec_t runnable = nullptr;
  const cudaError_t status = cudaGraphInstantiate(&runnable, graph);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return {};
  }
  check(status, "record a step");
  return Graph(runnable);
}

}  // namespace treadle::cuda
