#include "checkpoint/checkpoint.h"

#include "core/error.h"
#include "core/log.h"

namespace treadle {
namespace {

/// A matrix whose arrays lie in files just as a RowBlock wants them.
class FileSource : public MatrixSource {
 public:
  FileSource(int rows, int cols, const WeightFormat& format, StoredTensor values, StoredTensor scales = {},
             StoredTensor biases = {})
      : MatrixSource(rows, cols, format),
        values_(std::move(values)),
        scales_(std::move(scales)),
        biases_(std::move(biases)) {}

 private:
  void fill(int first_row, RowBlock& block) const override {
    const auto read = [&](const StoredTensor& tensor, std::vector<uint8_t>& target) {
      if (!target.empty()) tensor.read(target.size() / block.rows * first_row, target.data(), target.size());
    };
    read(values_, block.values);
    read(scales_, block.scales);
    read(biases_, block.biases);
  }

  StoredTensor values_;
  StoredTensor scales_;
  StoredTensor biases_;
};

Config read_config(const std::string& folder) {
  const std::string path = folder + "/config.json";
  if (!path_exists(path)) fail("{} is missing; give a model folder in Hugging Face or MLX layout", path);
  return Config::of_model(read_json_file(path), path);
}

DType float_type_of(const StoredTensor& tensor, const std::string& name) {
  if (const auto type = tensor.float_type()) return *type;
  fail("{}: tensor '{}' has the type {}; it must be F32, F16 or BF16", tensor.file->path(), name,
       tensor.type);
}

}  // namespace

Checkpoint::Checkpoint(const std::string& folder)
    : folder_(folder), config_(read_config(folder)), shards_(read_shards(folder)) {
  const Config foreign = config_.child("quantization_config");
  if (foreign.has("quant_method") && !config_.has("quantization")) {
    foreign.reject("quant_method", fmt::format("is '{}', which cannot be read; use a float or MLX checkpoint",
                                               foreign.text("quant_method")));
  }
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
  const bool packed = has(module + ".scales") || find(module + ".weight").type == "U32";
  SharedSource source = packed ? packed_matrix(module, rows, cols) : dense_matrix(module, rows, cols);
  used_matrices_[module] = {rows, cols};
  return quantisation_ ? quantisation_->apply(std::move(source)) : source;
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
    if (has(module + ".scales")) {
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

SharedSource Checkpoint::dense_matrix(const std::string& module, int rows, int cols) const {
  const bool flipped = transposed_.contains(module);
  if (flipped) std::swap(rows, cols);
  const StoredTensor& stored = find(module + ".weight", {rows, cols});
  const WeightFormat format = WeightFormat::dense(float_type_of(stored, module + ".weight"));
  SharedSource source = std::make_shared<FileSource>(rows, cols, format, stored);
  return flipped ? transposed(std::move(source)) : source;
}

SharedSource Checkpoint::packed_matrix(const std::string& module, int rows, int cols) const {
  // The model knows the width, so the shapes settle the format.
  const StoredTensor& codes = find(module + ".weight");
  const StoredTensor& scales = find(module + ".scales");
  if (scales.type == "U8") {
    config_.reject("quantization.mode",
                   fmt::format("is a floating-point mode for '{}'; only affine can be read", module));
  }
  const int64_t words = codes.shape.empty() ? 0 : codes.shape.back();
  const int64_t groups = scales.shape.empty() ? 0 : scales.shape.back();
  WeightFormat format;
  try {
    if (codes.type != "U32" || groups == 0 || words * 32 % cols != 0 || cols % groups != 0)
      fail("it is not packed in whole groups");
    format = WeightFormat::affine(float_type_of(scales, module + ".scales"),
                                  static_cast<int>(words * 32 / cols), static_cast<int>(cols / groups));
  } catch (const Error& error) {
    fail("{}: tensor '{}.weight' ({} {}, scales {}) does not fit the {} columns that config.json implies: {}",
         codes.file->path(), module, codes.type, to_string(codes.shape), to_string(scales.shape), cols,
         error.what());
  }
  check_declared_format(module, format);
  const StoredTensor& biases = find(module + ".biases", {rows, groups});
  if (biases.type != scales.type) {
    fail("{}: '{}' has {} scales but {} biases; convert the model again", biases.file->path(), module,
         scales.type, biases.type);
  }
  return std::make_shared<FileSource>(rows, cols, format, find(module + ".weight", {rows, words}),
                                      find(module + ".scales", {rows, groups}), biases);
}

void Checkpoint::check_declared_format(const std::string& module, const WeightFormat& format) const {
  // Only an entry of the module's own binds: overrides are often keyed by differently prefixed names, so a
  // module without one need not have the top-level format.
  const Config declared = config_.child(config_.spelling({"quantization", "quantization_config"}));
  if (!declared.json()[module].is_object()) return;
  const Config own = declared.child(module);
  if (own.size("bits", format.bits) != format.bits ||
      own.size("group_size", format.group_size) != format.group_size) {
    declared.reject(module,
                    fmt::format("disagrees with the tensors, which are {}; correct it", format.name()));
  }
}

}  // namespace treadle
