#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>

#include "server/settings.h"
#include "treadle/model.h"

namespace treadle {

/// Keeps a model loaded for as long as it is held. Any thread may drop it, the engine's included.
using ModelLease = std::shared_ptr<Model>;

struct ModelStatus {
  const ServedModel* served;
  const ModelInfo* info;
  std::optional<ModelStats> stats;  ///< While it is loaded.
  ModelStats at_cache_reset;
  std::string fault;  ///< Why it has stopped working, or why the machine failed to load it again.
};

/// The served models under one memory limit. Each loaded model is sure of room for its weights and one whole
/// context, so that what it can answer does not depend on its neighbours; the rest is shared out evenly.
class ModelPool {
 public:
  /// Checks every model, downloading it if need be, and loads the first.
  ModelPool(const std::vector<ServedModel>& models, LoadOptions options);

  /// The index of the model that a request names. Throws a 404 if there is none.
  size_t find(std::string_view name) const;
  /// Null if the model is not loaded, or is on its way out.
  ModelLease try_lease(size_t index);
  bool any_denoises() const;
  bool any_speaks() const;
  /// Never waits for a model.
  std::vector<ModelStatus> status() const;

  /// These wait for each loaded model's current step.
  void clear_caches();
  void reset_peaks();

  /// These two wait for the leases of the models that leave, and are for one thread at a time.
  ModelLease load(size_t index);
  /// False if the model was not loaded.
  bool unload(size_t index);

 private:
  struct Entry {
    ServedModel served;
    ModelInfo info;
    std::unique_ptr<Model> model;
    ModelStats at_cache_reset;
    std::string load_fault;
    int leases = 0;
    bool leaving = false;
    double used_at = 0;

    size_t assured_bytes() const { return info.weight_bytes + info.scratch_bytes + info.context_bytes; }
  };

  /// One of them alone refuses a drafter; among others, it leaves it to them.
  void keep_drafter_from_diffusion_models();
  LoadOptions options_for(const Entry& entry) const;
  void make_room(const Entry& newcomer);
  void remove(Entry& entry);
  /// Among the loaded models, and one that is about to join them.
  void divide_memory(const Entry* newcomer = nullptr);

  LoadOptions options_;
  size_t memory_limit_ = 0;
  std::optional<size_t> cache_limit_;

  mutable std::mutex mutex_;
  std::condition_variable lease_ended_;
  std::vector<Entry> entries_;
};

}  // namespace treadle
