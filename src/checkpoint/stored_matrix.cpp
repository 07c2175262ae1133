#include "checkpoint/stored_matrix.h"

#include "checkpoint/drama_rs.h"
#include "checkpoint/foreign_matrix.h"
#include "core/error.h"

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

int rows_of(const Shape& shape) {
  return static_cast<int>(shape.size() == 3 ? shape[0] * shape[1] : shape[0]);
}

Shape with_cols(Shape shape, int64_t cols) {
  shape.back() = cols;
  return shape;
}

/// Only an entry of the module's own binds: overrides are often keyed by differently prefixed names, so a
/// module without one need not have the top-level format.
void check_declared_format(const Config& config, const std::string& module, const WeightFormat& format) {
  const Config declared = config.child(config.spelling({"quantization", "quantization_config"}));
  if (!declared.json()[module].is_object()) return;
  const Config own = declared.child(module);
  if (own.size("bits", format.bits) != format.bits ||
      own.size("group_size", format.group_size) != format.group_size) {
    declared.reject(module,
                    fmt::format("disagrees with the tensors, which are {}; correct it", format.name()));
  }
}

/// The model knows the width, so the shapes and the type of the scales settle the format.
WeightFormat mlx_format(const StoredTensor& codes, const StoredTensor& scales, const std::string& module,
                        int64_t cols) {
  const int64_t words = codes.shape.empty() ? 0 : codes.shape.back();
  const int64_t groups = scales.shape.empty() ? 0 : scales.shape.back();
  try {
    if (codes.type != "U32" || groups == 0 || words * 32 % cols != 0 || cols % groups != 0)
      fail("it is not packed in whole groups");
    const auto bits = static_cast<int>(words * 32 / cols);
    const auto group_size = static_cast<int>(cols / groups);
    if (scales.type != "U8")
      return WeightFormat::affine(float_type_of(scales, module + ".scales"), bits, group_size);
    for (const auto mode : {WeightFormat::mxfp4, WeightFormat::nvfp4, WeightFormat::mxfp8}) {
      const WeightFormat format = mode(DType::bf16);
      if (format.bits == bits && format.group_size == group_size) return format;
    }
    fail("no floating-point mode has {} bits in groups of {}", bits, group_size);
  } catch (const Error& error) {
    fail("{}: tensor '{}.weight' ({} {}, scales {}) does not fit the {} columns that config.json implies: {}",
         codes.file->path(), module, codes.type, to_string(codes.shape), to_string(scales.shape), cols,
         error.what());
  }
}

SharedSource mlx_matrix(const Checkpoint& checkpoint, const std::string& module, const Shape& shape) {
  const auto cols = static_cast<int>(shape.back());
  const WeightFormat format =
      mlx_format(checkpoint.find(module + ".weight"), checkpoint.find(module + ".scales"), module, cols);
  check_declared_format(checkpoint.config(), module, format);
  if (checkpoint.has(module + ".global_scale"))
    checkpoint.find(module + ".global_scale")
        .reject("is not supported; convert the model without global scales");
  const Shape groups = with_cols(shape, cols / format.group_size);
  const StoredTensor& codes =
      checkpoint.find(module + ".weight", with_cols(shape, int64_t{cols} * format.bits / 32));
  const StoredTensor& scales = checkpoint.find(module + ".scales", groups);
  if (format.kind != WeightFormat::Kind::affine)
    return std::make_shared<FileSource>(rows_of(shape), cols, format, codes, scales);
  const StoredTensor& biases = checkpoint.find(module + ".biases", groups);
  if (biases.type != scales.type) {
    fail("{}: '{}' has {} scales but {} biases; convert the model again", biases.file->path(), module,
         scales.type, biases.type);
  }
  return std::make_shared<FileSource>(rows_of(shape), cols, format, codes, scales, biases);
}

}  // namespace

DType float_type_of(const StoredTensor& tensor, const std::string& name) {
  if (const auto type = tensor.float_type()) return *type;
  fail("{}: tensor '{}' has the type {}; it must be F32, F16 or BF16", tensor.file->path(), name,
       tensor.type);
}

SharedSource stored_matrix(const Checkpoint& checkpoint, const std::string& module, const Shape& shape) {
  if (SharedSource source = drama_rs_matrix(checkpoint, module, shape)) return source;
  const std::string weight = module + ".weight";
  const bool has_scales = checkpoint.has(module + ".scales");
  if (const auto& scheme = checkpoint.foreign_scheme(); scheme && has_scales)
    return foreign_matrix(checkpoint, *scheme, module, shape);
  if (has_scales || checkpoint.find(weight).type == "U32") return mlx_matrix(checkpoint, module, shape);
  const StoredTensor& stored = checkpoint.find(weight, shape);
  return std::make_shared<FileSource>(rows_of(shape), static_cast<int>(shape.back()),
                                      WeightFormat::dense(float_type_of(stored, weight)), stored);
}

}  // namespace treadle
