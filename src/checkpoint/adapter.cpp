#include "checkpoint/adapter.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/module_name.h"
#include "core/error.h"

namespace treadle {
namespace {

constexpr std::string_view kPeftPrefix = "base_model.model.";
/// PEFT saves a copy of an adapted embedding or head, which training has left alone.
constexpr std::string_view kFrozenCopy = ".base_layer.weight";

struct Endings {
  std::string_view first;
  std::string_view second;
};

constexpr Endings kPeftEndings[] = {{".lora_A.weight", ".lora_B.weight"},
                                    {".lora_embedding_A", ".lora_embedding_B"}};
constexpr Endings kMlxEndings[] = {{".lora_a", ".lora_b"}, {".A", ".B"}};

/// An adapter may have been trained on either layout of a model, or on its text part alone, so names are
/// compared without the wrappers that these put around the layers.
std::string key_of(std::string_view module) {
  constexpr std::string_view kNestedTower = "vision_tower.vision_model.";
  for (;;) {
    if (module.starts_with(kNestedTower))
      return "vision_tower." + std::string(module.substr(kNestedTower.size()));
    const std::string_view head = module.substr(0, module.find('.') + 1);
    if (head == "visual.") return "vision_tower." + std::string(module.substr(head.size()));
    if (head != "text_model." && head != "model." && head != "language_model." && head != "transformer." &&
        head != "encoder.")
      return std::string(module);
    module.remove_prefix(head.size());
  }
}

/// With `flipped`, the tensor holds the transpose of a matrix of that shape.
std::vector<float> read_factor(const StoredTensor& tensor, Shape shape, bool flipped = false) {
  if (flipped) std::swap(shape[0], shape[1]);
  if (tensor.shape != shape) {
    tensor.reject(
        fmt::format("has the shape {}, but the model and the adapter's rank imply {}; check that they "
                    "belong together",
                    to_string(tensor.shape), to_string(shape)));
  }
  std::vector<float> stored = tensor.read_floats();
  if (!std::ranges::all_of(stored, [](float value) { return std::isfinite(value); }))
    tensor.reject("has values that are not finite; its training has diverged");
  if (!flipped) return stored;
  std::vector<float> values(stored.size());
  for (size_t index = 0; index < values.size(); ++index)
    values[index] = stored[index % shape[0] * shape[1] + index / shape[0]];
  return values;
}

/// Experts of a lower rank are padded with zeros.
LowRank stacked(const std::vector<LowRank>& experts, size_t rows, size_t cols) {
  const int rank = std::ranges::max_element(experts, {}, &LowRank::rank)->rank;
  LowRank all{rank, std::vector<float>(experts.size() * rank * cols),
              std::vector<float>(experts.size() * rows * rank)};
  for (size_t index = 0; index < experts.size(); ++index) {
    const LowRank& one = experts[index];
    std::ranges::copy(one.a, all.a.data() + index * rank * cols);
    for (size_t row = 0; row < rows; ++row)
      std::copy_n(one.b.data() + row * one.rank, one.rank, all.b.data() + (index * rows + row) * rank);
  }
  return all;
}

}  // namespace

Adapter::Adapter(const std::string& folder, const Config& model) : config_(folder) {
  const std::string path =
      folder + (config_.is_peft() ? "/adapter_model.safetensors" : "/adapters.safetensors");
  if (!path_exists(path)) fail("{} is missing (only safetensors adapters can be read)", path);
  for (const auto& [name, tensor] : read_safetensors(path)) {
    if (!name.ends_with(kFrozenCopy)) add(name, tensor);
  }
  if (pairs_.empty()) fail("{} holds no LoRA factors", path);
  for (const auto& [key, pair] : pairs_) {
    if (!pair.first.file || !pair.second.file)
      (pair.first.file ? pair.first : pair.second).reject("lacks its other factor");
    config_.check_covers(pair.module, model.size(model.spelling({"num_hidden_layers", "n_layer"})));
  }
}

void Adapter::add(const std::string& name, const StoredTensor& tensor) {
  for (const auto& [first, second] : config_.is_peft() ? kPeftEndings : kMlxEndings) {
    if (!name.ends_with(first) && !name.ends_with(second)) continue;
    std::string module = name.substr(0, name.size() - first.size());
    if (module.starts_with(kPeftPrefix)) module.erase(0, kPeftPrefix.size());
    Pair& pair = pairs_[key_of(module)];
    StoredTensor& place = name.ends_with(first) ? pair.first : pair.second;
    if (place.file) tensor.reject(fmt::format("stands for the same factor as '{}'", place.name));
    pair.module = module;
    place = tensor;
    return;
  }
  tensor.reject("is not a LoRA factor; other trained weights are not supported");
}

LowRank Adapter::read(const Pair& pair, const Use& use) const {
  const auto [rank, scale] = config_.strength_of(pair.module);
  // A table's input picks a row, so its first factor is the one that has a value for each row.
  const StoredTensor& a = use.is_table ? pair.second : pair.first;
  const StoredTensor& b = use.is_table ? pair.first : pair.second;
  const bool flipped = use.experts == 0 && config_.is_peft() == use.is_table;
  LowRank change{rank, read_factor(a, MatrixShape{rank, use.cols, use.experts}.with_width(use.cols), flipped),
                 read_factor(b, use.with_width(rank), flipped)};
  for (float& value : change.b) value *= scale;
  return change;
}

LowRank Adapter::take(const std::string& key, const Use& use) {
  const auto found = pairs_.find(key);
  if (found == pairs_.end()) return {};
  taken_.insert_or_assign(key, use);
  return read(found->second, use);
}

LowRank Adapter::take_one_by_one(const std::string& key, const Use& use) {
  const std::string home = experts_home(key);
  const std::string projection = key.substr(key.rfind('.'));
  std::vector<LowRank> experts(use.experts);
  for (int expert = 0; expert < use.experts; ++expert)
    experts[expert] = take(fmt::format("{}.{}{}", home, expert, projection), {{use.rows, use.cols}});
  return stacked(experts, use.rows, use.cols);
}

LowRank Adapter::take_parameter(const std::string& key, const Use& use) {
  const bool is_down = key.ends_with(".down_proj");
  const int stored_rows = is_down ? use.rows : 2 * use.rows;
  // Each adapted parameter wraps the module once more, so only the shapes tell which is which.
  for (const std::string_view wrapped : {"", ".base_layer"}) {
    const auto found = pairs_.find(experts_home(key).append(wrapped));
    if (found == pairs_.end()) continue;
    const auto& [module, first, second] = found->second;
    const bool fits = first.shape.size() == 2 && first.shape[1] == use.cols && second.shape.size() == 2 &&
                      second.shape[0] == stored_rows;
    if (!fits) continue;
    taken_.insert_or_assign(found->first, use);
    const auto [rank, scale] = config_.strength_of(module.substr(0, module.size() - wrapped.size()) +
                                                   (is_down ? ".down_proj" : ".gate_up_proj"));
    const int64_t width = int64_t{use.experts} * rank;
    LowRank change{rank, read_factor(first, {width, use.cols})};
    const std::vector<float> b = read_factor(second, {stored_rows, width});  // [row][rank][expert]
    const int step = !is_down && use.interleaved ? 2 : 1;
    const int start = !key.ends_with(".up_proj") ? 0 : use.interleaved ? 1 : use.rows;
    for (int row = 0; row < use.all_rows(); ++row) {
      const float* values = &b[(start + row % use.rows * step) * width + row / use.rows];
      for (int64_t i = 0; i < rank; ++i) change.b.push_back(scale * values[i * use.experts]);
    }
    return change;
  }
  return {};
}

LowRank Adapter::change_to(const std::string& module, const Use& use) {
  const std::string key = key_of(module);
  LowRank change = take(key, use);
  if (change.rank == 0 && use.experts > 0) change = take_parameter(key, use);
  if (change.rank == 0 && use.experts > 0) change = take_one_by_one(key, use);
  if (change.rank > 0) uses_.insert_or_assign(module, use);
  return change;
}

void Adapter::check_all_used() const {
  for (const auto& [key, pair] : pairs_) {
    if (!taken_.contains(key))
      pair.first.reject(
          "matches no matrix of the model that can be adapted; check that they belong together");
  }
}

SharedSource Adapter::fused(const std::string& module, SharedSource source) {
  const auto use = uses_.find(module);
  return use == uses_.end() ? source : with_change(std::move(source), change_to(module, Use(use->second)));
}

void Adapter::check_fusable() const {
  for (const auto& [key, use] : taken_) {
    if (use.is_tied && !follows_ties())
      pairs_.at(key).first.reject(
          "changes one side of a tied embedding and head, so it cannot be fused; run it with --adapter-path");
  }
}

std::string Adapter::fingerprint() const {
  const std::hash<std::string> hash;
  std::string summary = config_.config().json().dump();
  std::string contents;
  for (const auto& [key, pair] : pairs_) {
    for (const StoredTensor* tensor : {&pair.first, &pair.second}) {
      contents.resize(tensor->bytes);
      tensor->read(0, contents.data(), contents.size());
      summary += fmt::format("{} {} {:x}\n", tensor->name, tensor->type, hash(contents));
    }
  }
  return fmt::format("{:016x}", hash(summary));
}

}  // namespace treadle
