#include "checkpoint/drama_rs.h"

#include "core/error.h"

namespace treadle {
namespace {

constexpr int kMostLayers = 4096;

/// Signed bytes with a scale, or nibbles with a scale and a minimum. Both are affine weights in float16.
class DramaRsSource : public MatrixSource {
 public:
  DramaRsSource(int rows, int cols, const WeightFormat& format, StoredTensor codes, StoredTensor groups)
      : MatrixSource(rows, cols, format), codes_(std::move(codes)), groups_(std::move(groups)) {}

 private:
  void fill(int first_row, RowBlock& block) const override {
    codes_.read(codes_.bytes / rows() * first_row, block.values.data(), block.values.size());
    const bool symmetric = format().bits == 8;
    const size_t count = block.scales.size() / size_of(DType::f16);
    std::vector<uint16_t> stored(symmetric ? count : 2 * count);
    groups_.read(groups_.bytes / rows() * first_row, stored.data(), stored.size() * sizeof stored[0]);
    std::vector<float> numbers(stored.size());
    to_floats(DType::f16, stored.data(), stored.size(), numbers.data());

    std::vector<float> scales(count);
    std::vector<float> biases(count);
    for (size_t group = 0; group < count; ++group) {
      scales[group] = numbers[symmetric ? group : 2 * group];
      biases[group] = symmetric ? -128 * scales[group] : numbers[2 * group + 1];
    }
    from_floats(DType::f16, scales.data(), count, block.scales.data());
    from_floats(DType::f16, biases.data(), count, block.biases.data());
    if (!symmetric) return;
    for (uint8_t& code : block.values) code ^= 0x80;
  }

  StoredTensor codes_;
  StoredTensor groups_;
};

}  // namespace

bool is_drama_rs_folder(const std::string& folder) {
  return path_exists(folder + "/drama.json");
}

Config read_drama_rs_config(const std::string& folder) {
  const std::string path = folder + "/drama.json";
  const Config file(read_json_file(path), path);
  if (file.text("format") != "drama-rs-v1") file.reject("format", "must be drama-rs-v1");
  if (file.flag("dense_only", false))
    file.reject("dense_only", "is true, so this folder lacks the experts; use a whole one");
  Json model = file.child("config").json();
  model.erase("quantization_config");  // It describes the checkpoint that this one was made from.
  return Config::of_model(std::move(model), path);
}

Shards read_drama_rs_shards(const std::string& folder, const Config& config) {
  std::vector<std::string> files = {"globals", "tower"};
  for (int layer = 0; layer < config.size_within("num_hidden_layers", 1, kMostLayers); ++layer)
    files.push_back(fmt::format("layer{:02}", layer));
  Shards shards;
  for (const std::string& file : files) {
    const std::string path = fmt::format("{}/{}.safetensors", folder, file);
    if (!path_exists(path)) fail("{} is missing; download it", path);
    for (auto& [name, tensor] : read_safetensors(path))
      shards.tensors[fmt::format("{}.{}", file, name)] = std::move(tensor);
  }
  return shards;
}

SharedSource drama_rs_matrix(const Checkpoint& checkpoint, const std::string& module, const Shape& shape) {
  const bool symmetric = checkpoint.has(module + ".s");
  if (!symmetric && !checkpoint.has(module + ".sm")) return nullptr;
  const int bits = symmetric ? 8 : 4;
  const auto cols = static_cast<int>(shape.back());
  Shape expected = shape;
  expected.back() = int64_t{cols} * bits / 8;
  const StoredTensor& codes = checkpoint.find(module + ".weight", expected);
  if (codes.type != (symmetric ? "I8" : "U8"))
    codes.reject(fmt::format("has the wrong type, {}", codes.type));

  const StoredTensor& groups = checkpoint.find(module + (symmetric ? ".s" : ".sm"));
  const int64_t count = groups.shape.size() >= shape.size() ? groups.shape[shape.size() - 1] : 0;
  expected.back() = count;
  if (!symmetric) expected.push_back(2);
  if (groups.type != "F16" || groups.shape != expected || count == 0 || cols % count != 0)
    groups.reject(fmt::format("({} {}) does not fit weights of the shape {}", groups.type,
                              to_string(groups.shape), to_string(shape)));
  const auto rows = static_cast<int>(shape.size() == 3 ? shape[0] * shape[1] : shape[0]);
  return std::make_shared<DramaRsSource>(
      rows, cols, WeightFormat::affine(DType::f16, bits, static_cast<int>(cols / count)), codes, groups);
}

}  // namespace treadle
