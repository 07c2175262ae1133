#include "checkpoint/checkpoint.h"

#include <algorithm>

#include "checkpoint/drama_rs.h"
#include "checkpoint/module_name.h"
#include "checkpoint/stored_matrix.h"
#include "core/error.h"
#include "core/log.h"

namespace treadle {
namespace {

Config read_config(const std::string& folder) {
  if (is_drama_rs_folder(folder)) return read_drama_rs_config(folder);
  const std::string path = folder + "/config.json";
  if (!path_exists(path)) fail("{} is missing; give a model folder in Hugging Face or MLX layout", path);
  return Config::of_model(read_json_file(path), path);
}

}  // namespace

Checkpoint::Checkpoint(const std::string& folder)
    : folder_(folder),
      config_(read_config(folder)),
      foreign_scheme_(ForeignScheme::of(config_)),
      shards_(is_drama_rs_folder(folder) ? read_drama_rs_shards(folder, config_) : read_shards(folder)) {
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

void Checkpoint::define(const std::string& name, StoredTensor tensor, Edit edit) {
  shards_.tensors[name] = std::move(tensor);
  if (edit) edits_[name] = std::move(edit);
}

std::string Checkpoint::mlx_name(const std::string& name) const {
  if (is_tower(name)) return name;
  return mlx_prefix_ + name.substr(name.starts_with(mlx_left_out_) ? mlx_left_out_.size() : 0);
}

SharedSource Checkpoint::matrix(const std::string& module, const MatrixShape& shape) {
  SharedSource source = shape.experts > 0 ? read_stack(module, shape) : read_module(module, shape);
  used_matrices_[module] = {shape, source->format()};
  return quantisation_ ? quantised(module, std::move(source), *quantisation_) : source;
}

SharedSource Checkpoint::quantised(const std::string& module, SharedSource source,
                                   const Quantisation& quantisation) const {
  if (is_tower(module)) return source;
  const int layers = config_.size(config_.spelling({"num_hidden_layers", "n_layer"}));
  const bool routed = used_matrices_.at(module).experts > 0;
  const std::optional<Quantisation> own = quantisation.for_matrix({module, routed, layers}, rules_);
  return own ? own->apply(std::move(source)) : source;
}

bool Checkpoint::has_module(const std::string& module) const {
  const auto next = shards_.tensors.lower_bound(module + ".");
  return next != shards_.tensors.end() && next->first.starts_with(module + ".");
}

SharedSource Checkpoint::read_module(const std::string& module, const MatrixShape& shape) {
  read_modules_.insert(module);
  if (!transposed_.contains(module) || has(module + ".scales"))
    return stored_matrix(*this, module, shape.with_width(shape.cols));
  const MatrixShape flipped{shape.cols, shape.rows, shape.experts};
  const SharedSource stored = stored_matrix(*this, module, flipped.with_width(flipped.cols));
  if (shape.experts == 0) return transposed(stored);
  std::vector<SharedSource> experts(shape.experts);
  for (int expert = 0; expert < shape.experts; ++expert)
    experts[expert] = transposed(selected_rows(stored, {{expert * flipped.rows, flipped.rows}}));
  return stacked(std::move(experts));
}

SharedSource Checkpoint::read_stack(const std::string& module, const MatrixShape& shape) {
  const std::string home = experts_home(module);
  const std::string projection = module.substr(module.rfind('.'));
  if (const std::string fused = home + ".gate_up_proj"; projection != ".down_proj" && has_module(fused)) {
    const SharedSource both = read_module(fused, {2 * shape.rows, shape.cols, shape.experts});
    const int run = interleaved_.contains(fused) ? 1 : shape.rows;
    std::vector<RowRun> runs;
    for (int row = projection == ".gate_proj" ? 0 : run; row < both->rows(); row += 2 * run)
      runs.push_back({row, run});
    return selected_rows(both, runs);
  }
  if (!has_module(home + ".0"))
    return read_module(has_module(home + projection) ? home + projection : module, shape);

  std::vector<SharedSource> experts;
  for (int expert = 0; expert < shape.experts; ++expert) {
    const std::string name = fmt::format("{}.{}{}", home, expert, projection);
    experts.push_back(read_module(name, {shape.rows, shape.cols}));
    if (experts.back()->format() == experts[0]->format()) continue;
    fail("{}: '{}' is {}, but the layer's first expert is {}; they must be alike", folder_, name,
         experts.back()->format().name(), experts[0]->format().name());
  }
  return stacked(std::move(experts));
}

std::vector<float> Checkpoint::values(const std::string& tensor, const Shape& shape) {
  const StoredTensor& stored = find(tensor, shape);
  float_type_of(stored, tensor);
  used_values_.insert(tensor);
  std::vector<float> values = stored.read_floats();
  if (const auto edit = edits_.find(tensor); edit != edits_.end()) edit->second(values);
  return values;
}

void Checkpoint::report_unused() const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : shards_.tensors) {
    const bool in_matrix =
        !name.ends_with(".bias") && read_modules_.contains(name.substr(0, name.rfind('.')));
    if (!in_matrix && !used_values_.contains(name)) names.push_back(name);
  }
  if (!names.empty())
    warn("{}: config.json has no use for {} tensors, such as '{}'", folder_, names.size(), names[0]);
}

void Checkpoint::report_unquantised(const Quantisation& quantisation) const {
  size_t all = 0;
  size_t packed = 0;
  size_t uneven = 0;
  for (const auto& [module, shape] : used_matrices_) {
    if (is_tower(module)) continue;
    ++all;
    if (is_mlx_packed(shape.format)) {
      ++packed;
    } else if (shape.cols % quantisation.group_size != 0) {
      ++uneven;
    }
  }
  if (packed + uneven == all && packed > 0) fail("{} is quantised already; leave out -q", folder_);
  if (uneven == all) {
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
