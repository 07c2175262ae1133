#pragma once

#include <algorithm>
#include <optional>

#include "engine/runner.h"
#include "support/devices.h"

namespace treadle {

std::vector<std::string> committed_golden_folders();
/// Those, and the ones in TREADLE_EXTRA_GOLDEN (separated by colons), such as a full-size one.
std::vector<std::string> golden_folders();
std::string golden_folder(std::string_view name);

/// A checkpoint loaded onto a back end.
struct TestModel {
  TestModel(Backend& backend, const std::string& folder, std::optional<Quantisation> quantisation = {},
            const CacheSettings& cache = {}, const std::vector<std::string>& adapters = {});

  std::unique_ptr<Checkpoint> checkpoint;
  LoadedNetwork loaded;

  int vocabulary() const { return loaded.network->shape().vocabulary; }
  bool quantised() const { return loaded.parameters.stored_bytes < loaded.parameters.count * 3 / 2; }
};

/// A tiny drafter in tests/drafters, and the golden that it was made for.
struct GoldenDrafter {
  std::string folder;
  std::string target;
};

std::vector<GoldenDrafter> golden_drafters();
/// Makes the drafter in `folder` the model's. `backend` must be the model's own.
void attach_drafter(TestModel& model, Backend& backend, const std::string& folder,
                    std::optional<Quantisation> quantisation = {});

/// Fills `target` with a random adapter of every `period`th matrix of the model in `folder`.
void write_random_adapter(const std::string& folder, const std::string& target, int rank, int period);

std::vector<int32_t> read_integers(const StoredTensor& tensor);

/// What an outside implementation made of a checkpoint.
struct Golden {
  explicit Golden(const std::string& folder);

  std::vector<int32_t> tokens;
  std::vector<int32_t> rows;  ///< The positions whose logits are kept.
  std::vector<float> logits;

  /// Picks those positions from the logits of all.
  std::vector<float> kept(const std::vector<float>& all) const;
};

/// The logits of every token, fed in steps of the given sizes, which repeat.
std::vector<float> teacher_forced_logits(Backend& backend, const LoadedNetwork& model,
                                         std::span<const int32_t> tokens, const std::vector<int>& step_sizes,
                                         RoutingLog* routing = nullptr, int adapter = -1);

}  // namespace treadle
