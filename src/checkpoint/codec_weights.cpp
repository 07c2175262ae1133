#include "checkpoint/codec_weights.h"

#include "checkpoint/codec_official.h"
#include "checkpoint/edited_matrix.h"
#include "checkpoint/torch_archive.h"
#include "core/error.h"

namespace treadle {
namespace {

/// A training checkpoint has the codec under "generator.", beside its discriminators.
StridedTensors without_training_parts(StridedTensors tensors) {
  constexpr std::string_view kPrefix = "generator.";
  StridedTensors generator;
  for (const auto& [name, tensor] : tensors) {
    if (name.starts_with(kPrefix)) generator[name.substr(kPrefix.size())] = tensor;
  }
  return generator.empty() ? tensors : generator;
}

StridedTensors read_tensors(const std::string& path) {
  if (!path.ends_with(".safetensors")) return read_torch_archive(path);
  StridedTensors tensors;
  for (const auto& [name, tensor] : read_safetensors(path)) tensors[name] = {tensor};
  return tensors;
}

}  // namespace

void CodecWeights::define(const std::string& name, std::string stored_name,
                          std::function<SharedSource()> open) {
  entries_[name] = {std::move(stored_name), std::move(open)};
}

SharedSource CodecWeights::matrix(const std::string& name) const {
  if (!has(name)) reject(name, "is missing");
  return entries_.at(name).open();
}

SharedSource CodecWeights::matrix(const std::string& name, int rows, int cols) const {
  SharedSource source = matrix(name);
  if (source->rows() != rows || source->cols() != cols) {
    reject(name, fmt::format("makes a matrix of {} by {}, but its neighbours imply {} by {}", source->rows(),
                             source->cols(), rows, cols));
  }
  return source;
}

int CodecWeights::size(const std::string& name) const {
  const SharedSource source = matrix(name);
  const int64_t count = int64_t{source->rows()} * source->cols();
  if (count > INT32_MAX) reject(name, "is too large");
  return static_cast<int>(count);
}

std::vector<float> CodecWeights::values(const std::string& name, int count) const {
  if (size(name) != count)
    reject(name, fmt::format("has {} numbers, but its neighbours imply {}", size(name), count));
  return read_values(*matrix(name));
}

void CodecWeights::reject(const std::string& name, std::string_view problem) const {
  fail("{}: tensor '{}' {}", path_, has(name) ? entries_.at(name).stored_name : name, problem);
}

std::optional<std::string> find_codec_file(const std::string& folder) {
  for (const char* name : {"/codec.pth", "/codec.safetensors"}) {
    if (path_exists(folder + name)) return folder + name;
  }
  return std::nullopt;
}

CodecWeights read_codec(const std::string& path, const Config& settings) {
  const StridedTensors tensors = without_training_parts(read_tensors(path));
  CodecWeights weights(path, settings);
  if (tensors.contains("rvq.table")) {
    for (const auto& [name, tensor] : tensors)
      weights.define(name, name, [stored = tensor] { return as_matrix(stored); });
  } else {
    define_from_official(tensors, path, weights);
  }
  return weights;
}

}  // namespace treadle
