#include "checkpoint/checkpoint.h"

#include "checkpoint/stored_matrix.h"
#include "core/error.h"
#include "core/log.h"

namespace treadle {
namespace {

Config read_config(const std::string& folder) {
  const std::string path = folder + "/config.json";
  if (!path_exists(path)) fail("{} is missing; give a model folder in Hugging Face or MLX layout", path);
  return Config::of_model(read_json_file(path), path);
}

}  // namespace

Checkpoint::Checkpoint(const std::string& folder)
    : folder_(folder),
      config_(read_config(folder)),
      foreign_scheme_(ForeignScheme::of(config_)),
      shards_(read_shards(folder)) {
  if (foreign_scheme_) rename([](const std::string& name) { return ForeignScheme::unified_name(name); });
}

void Checkpoint::rename(FunctionRef<std::string(const std::string&)> new_name) {
  TensorMap renamed;
  for (auto& [name, tensor] : shards_.tensors) {
    const std::string target = new_name(name);
    if (target.empty() || renamed.try_emplace(target, tensor).second) continue;
    fail("{}: '{}' and another tensor both stand for '{}'; remove one", tensor.file->path(), name, target);
  }
  shards_.tensors = std::move(renamed);
}

SharedSource Checkpoint::matrix(const std::string& module, int rows, int cols) {
  SharedSource source = transposed_.contains(module) && !has(module + ".scales")
                            ? transposed(stored_matrix(*this, module, {cols, rows}))
                            : stored_matrix(*this, module, {rows, cols});
  used_matrices_[module] = {rows, cols, source->format()};
  return quantisation_ ? quantised(module, std::move(source), *quantisation_) : source;
}

SharedSource Checkpoint::quantised(const std::string& module, SharedSource source,
                                   const Quantisation& quantisation) const {
  const int layers = config_.size(config_.spelling({"num_hidden_layers", "n_layer"}));
  const std::optional<Quantisation> own = quantisation.for_matrix({module, false, layers}, rules_);
  return own ? own->apply(std::move(source)) : source;
}

std::vector<float> Checkpoint::values(const std::string& tensor, int count) {
  const StoredTensor& stored = find(tensor, {count});
  float_type_of(stored, tensor);
  used_values_.insert(tensor);
  return stored.read_floats();
}

void Checkpoint::report_unused() const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : shards_.tensors) {
    const bool in_matrix =
        !name.ends_with(".bias") && used_matrices_.contains(name.substr(0, name.rfind('.')));
    if (!in_matrix && !used_values_.contains(name)) names.push_back(name);
  }
  if (!names.empty())
    warn("{}: config.json has no use for {} tensors, such as '{}'", folder_, names.size(), names[0]);
}

void Checkpoint::report_unquantised(const Quantisation& quantisation) const {
  size_t packed = 0;
  size_t uneven = 0;
  for (const auto& [module, shape] : used_matrices_) {
    if (is_mlx_packed(shape.format)) {
      ++packed;
    } else if (shape.cols % quantisation.group_size != 0) {
      ++uneven;
    }
  }
  if (packed + uneven == used_matrices_.size() && packed > 0)
    fail("{} is quantised already; leave out -q", folder_);
  if (uneven == used_matrices_.size()) {
    fail("{} has no matrix whose width is a multiple of {}; use a smaller --q-group-size", folder_,
         quantisation.group_size);
  }
  if (packed > 0) warn("{} matrices are quantised already, and stay as they are", packed);
  if (uneven > 0)
    warn("{} matrices stay unquantised, as their width is not a multiple of {}", uneven,
         quantisation.group_size);
}

const StoredTensor& Checkpoint::find(const std::string& tensor) const {
  if (const auto found = shards_.tensors.find(tensor); found != shards_.tensors.end()) return found->second;
  if (!shards_.absent_files.empty()) {
    fail("{} is missing, and with it the tensor '{}'; download it", shards_.absent_files[0], tensor);
  }
  fail("{}: no weight file has the tensor '{}'; check that config.json belongs to these weights", folder_,
       tensor);
}

const StoredTensor& Checkpoint::find(const std::string& tensor, const Shape& shape) const {
  const StoredTensor& stored = find(tensor);
  if (stored.shape != shape) {
    fail("{}: tensor '{}' has the shape {}, but config.json implies {}; check that they belong together",
         stored.file->path(), tensor, to_string(stored.shape), to_string(shape));
  }
  return stored;
}

}  // namespace treadle
