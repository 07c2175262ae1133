#include "server/model_pool.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/log.h"
#include "core/system.h"
#include "server/api_error.h"

namespace treadle {

ModelPool::ModelPool(const std::vector<ServedModel>& models, LoadOptions options)
    : options_(std::move(options)), cache_limit_(options_.cache_limit) {
  std::set<std::string> names;
  for (const ServedModel& served : models) {
    for (const std::string& name : served.aliases.empty() ? std::vector{served.source} : served.aliases) {
      if (!names.insert(name).second) fail("the name '{}' is given twice; each --model needs its own", name);
    }
    for (const NamedAdapter& adapter : served.adapters) {
      if (!names.insert(adapter.name).second)
        fail("the name '{0}' is given twice; name the adapter with --adapter-path NAME={1}", adapter.name,
             adapter.folder);
    }
    entries_.push_back({served});
  }
  if (entries_.size() > 1) keep_drafter_from_diffusion_models();
  for (size_t index = 1; index < entries_.size(); ++index)
    entries_[index].info = Model::inspect(entries_[index].served.source, options_for(entries_[index]));

  Entry& first = entries_.at(0);
  first.model = std::make_unique<Model>(Model::load(first.served.source, options_for(first)));
  first.info = first.model->info();
  // What one model takes by default is what all of them get together.
  const ModelStats stats = first.model->stats();
  memory_limit_ = stats.memory_limit;
  if (!cache_limit_ && options_.memory_limit == 0 && entries_.size() > 1) cache_limit_ = stats.cache_limit;
}

void ModelPool::keep_drafter_from_diffusion_models() {
  if (options_.draft_model.empty() && options_.draft_kind.empty()) return;
  for (Entry& entry : entries_) {
    LoadOptions options = options_for(entry);
    options.draft_model = options.draft_kind = "";
    options.draft_tokens = options.draft_quantize_bits = 0;
    ModelInfo info = Model::inspect(entry.served.source, options);
    if (std::ranges::count(info.generation_modes, "ar") > 0) continue;
    warn("{} runs without the drafter, as it is a diffusion model", info.name);
    entry.info = std::move(info);
  }
}

LoadOptions ModelPool::options_for(const Entry& entry) const {
  LoadOptions options = options_;
  options.adapters = entry.served.adapters;
  if (entry.info.folder.empty()) return options;
  // The model has been checked, so its drafter is neither looked for on the hub nor warned of again.
  options.draft_model = entry.info.draft_folder;
  options.draft_kind = entry.info.draft_kind;
  if (options.draft_kind.empty()) options.draft_tokens = options.draft_quantize_bits = 0;
  return options;
}

size_t ModelPool::find(std::string_view name) const {
  for (size_t index = 0; index < entries_.size(); ++index) {
    const ServedModel& served = entries_[index].served;
    if (std::ranges::count(served.aliases, name) > 0 || served.has_adapter(name)) return index;
  }
  std::string known;
  for (size_t index = 0; index < entries_.size(); ++index) {
    if (entries_[index].served.source == name) return index;
    known += (index > 0 ? ", " : "") + entries_[index].served.id();
    for (const NamedAdapter& adapter : entries_[index].served.adapters) known += ", " + adapter.name;
  }
  // With a choice of adapters, a misspelt name must not fall back on the base model.
  const ServedModel& first = entries_[0].served;
  const bool no_choice = entries_.size() == 1 && (first.adapters.empty() || !first.default_adapter.empty());
  if (no_choice || name.empty() || name == "default_model") return 0;
  throw ApiError(404, fmt::format("model '{}' is not served here; the models are {}", name, known), "model",
                 "model_not_found");
}

ModelLease ModelPool::try_lease(size_t index) {
  Entry& entry = entries_[index];
  std::unique_lock lock(mutex_);
  if (!entry.model || entry.leaving) return nullptr;
  ++entry.leases;
  lock.unlock();
  return {entry.model.get(), [this, &entry](Model*) {
            const std::lock_guard guard(mutex_);
            entry.used_at = seconds_now();
            if (--entry.leases == 0) lease_ended_.notify_all();
          }};
}

bool ModelPool::any_denoises() const {
  return std::ranges::any_of(entries_, [](const Entry& entry) {
    return std::ranges::count(entry.info.generation_modes, "diffusion") > 0;
  });
}

bool ModelPool::any_speaks() const {
  return std::ranges::any_of(entries_, [](const Entry& entry) { return entry.info.speech_rate > 0; });
}

std::vector<ModelStatus> ModelPool::status() const {
  const std::lock_guard lock(mutex_);
  std::vector<ModelStatus> all;
  all.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    const auto stats = entry.model ? std::optional(entry.model->stats()) : std::nullopt;
    all.push_back(
        {&entry.served, &entry.info, stats, entry.at_cache_reset, stats ? stats->fault : entry.load_fault});
  }
  return all;
}

void ModelPool::clear_caches() {
  for (size_t index = 0; index < entries_.size(); ++index) {
    if (const ModelLease model = try_lease(index)) {
      model->clear_cache();
      const std::lock_guard lock(mutex_);
      entries_[index].at_cache_reset = model->stats();
    }
  }
}

void ModelPool::reset_peaks() {
  for (size_t index = 0; index < entries_.size(); ++index) {
    if (const ModelLease model = try_lease(index)) model->reset_peak_memory();
  }
}

ModelLease ModelPool::load(size_t index) {
  Entry& entry = entries_[index];
  if (entry.model) return try_lease(index);
  make_room(entry);
  divide_memory(&entry);
  try {
    // By its folder, so that no request ever starts a download.
    auto model = std::make_unique<Model>(Model::load(entry.info.folder, options_for(entry)));
    const std::lock_guard lock(mutex_);
    entry.model = std::move(model);
    entry.at_cache_reset = {};
    entry.load_fault.clear();
  } catch (...) {
    const Error error = current_error();
    if (const std::lock_guard lock(mutex_); error.kind() == ErrorKind::unavailable)
      entry.load_fault = error.what();
    divide_memory();
    throw ApiError(503, fmt::format("model '{}' failed to load: {}", entry.served.id(), error.what()),
                   "model", "model_load_failed");
  }
  divide_memory();
  return try_lease(index);
}

bool ModelPool::unload(size_t index) {
  if (!entries_[index].model) return false;
  remove(entries_[index]);
  divide_memory();
  return true;
}

void ModelPool::make_room(const Entry& newcomer) {
  for (;;) {
    // An idle model leaves before a busy one, which would have to finish first.
    const auto rank = [](const Entry& entry) { return std::pair(entry.leases > 0, entry.used_at); };
    size_t needed = newcomer.assured_bytes();
    Entry* oldest = nullptr;
    std::unique_lock lock(mutex_);
    for (Entry& entry : entries_) {
      if (!entry.model) continue;
      needed += entry.assured_bytes();
      if (oldest == nullptr || rank(entry) < rank(*oldest)) oldest = &entry;
    }
    if (oldest == nullptr || needed <= memory_limit_) return;
    // It takes no new requests, so the wait has an end; but whichever model falls idle first will do.
    const auto is_idle = [](const Entry& entry) { return entry.model && entry.leases == 0; };
    oldest->leaving = true;
    lease_ended_.wait(lock, [&] { return std::ranges::any_of(entries_, is_idle); });
    Entry& idle = is_idle(*oldest) ? *oldest : *std::ranges::find_if(entries_, is_idle);
    oldest->leaving = false;
    idle.leaving = true;
    lock.unlock();
    remove(idle);
  }
}

void ModelPool::remove(Entry& entry) {
  std::unique_ptr<Model> model;  // Destroyed after the lock is released, since that waits for its thread.
  std::unique_lock lock(mutex_);
  entry.leaving = true;
  lease_ended_.wait(lock, [&] { return entry.leases == 0; });
  entry.leaving = false;
  model = std::move(entry.model);
}

void ModelPool::divide_memory(const Entry* newcomer) {
  size_t count = 0;
  size_t assured = 0;
  for (const Entry& entry : entries_) {
    if (!entry.model && &entry != newcomer) continue;
    ++count;
    assured += entry.assured_bytes();
  }
  for (const Entry& entry : entries_) {
    if (!entry.model) continue;
    entry.model->set_memory_limit(count == 1 ? memory_limit_
                                             : entry.assured_bytes() + (memory_limit_ - assured) / count);
    if (cache_limit_) entry.model->set_cache_limit(*cache_limit_ / count);
  }
}

}  // namespace treadle
