#include "checkpoint/foreign_scheme.h"

#include <fmt/core.h>

#include <algorithm>

namespace treadle {
namespace {

using Block = ForeignScheme::Block;
using Method = ForeignScheme::Method;

constexpr Block kWholeTensor{0, 0};
constexpr Block kWholeRow{1, 0};

constexpr std::pair<std::string_view, std::string_view> kEndings[] = {
    {".qweight", ".weight"},
    {".weight_packed", ".weight"},
    {".weight_scale", ".scales"},
    {".weight_scale_inv", ".scales"},
    {".qscale_weight", ".scales"},
    {"_proj_scale_inv", "_proj.scales"},
    {"_proj_scale", "_proj.scales"},
    {".qzeros", ".zeros"},
    {".weight_zero_point", ".zeros"},
    {".weight_g_idx", ".g_idx"},
    {".weight_global_scale", ".global_scale"}};

constexpr std::string_view kUnusedEndings[] = {".weight_shape",     ".input_scale",  ".input_global_scale",
                                               ".input_zero_point", ".output_scale", "activation_scale",
                                               ".qscale_act",       ".q_scale",      ".k_scale",
                                               ".v_scale"};

/// The value under `key` in lower case, which is one of `known`; the first of them if it is absent.
std::string choice(const Config& config, std::string_view key,
                   std::initializer_list<std::string_view> known) {
  std::string value = config.text(key, *known.begin());
  for (char& letter : value) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (std::ranges::find(known, value) != known.end()) return value;
  std::string list;
  for (const std::string_view name : known) list += fmt::format("{}{}", list.empty() ? "" : ", ", name);
  config.reject(key,
                fmt::format("is '{}', which cannot be read; use a checkpoint with one of: {}", value, list));
}

int bits_under(const Config& config, std::string_view key, bool allow_eight) {
  const int bits = config.size(key, 4);
  if (bits == 4 || (bits == 8 && allow_eight)) return bits;
  config.reject(key, fmt::format("is {}, but only {} bits can be read", bits, allow_eight ? "4 or 8" : "4"));
}

Block block_under(const Config& config, std::string_view key) {
  const Json::Array sides = config.list(key);
  const auto is_side = [](const Json& side) {
    return side.is_integer() && side.as_integer() > 0 && side.as_integer() < 1 << 28;
  };
  if (sides.size() != 2 || !std::ranges::all_of(sides, is_side)) config.reject(key, "must be two sizes");
  return {static_cast<int>(sides[0].as_integer()), static_cast<int>(sides[1].as_integer())};
}

Block group_of(const Config& config) {
  const std::string_view key = config.spelling({"group_size", "q_group_size"});
  return config.number(key, 128) == -1 ? kWholeRow : Block{1, config.size(key, 128)};
}

ForeignScheme fp8(const Config& config) {
  choice(config, "fmt", {"e4m3"});
  const Block block =
      config.has("weight_block_size") ? block_under(config, "weight_block_size") : Block{128, 128};
  return {Method::fp8, {block, kWholeRow, kWholeTensor}};
}

ForeignScheme awq(const Config& config) {
  choice(config, config.spelling({"version", "format"}), {"gemm"});
  if (!config.flag("zero_point", true)) config.reject("zero_point", "is false, which cannot be read");
  return {Method::awq, {group_of(config)}, bits_under(config, config.spelling({"bits", "w_bit"}), false)};
}

ForeignScheme gptq(const Config& config) {
  if (config.flag("is_marlin_format", false))
    config.reject("is_marlin_format", "is true, which cannot be read");
  const std::string format =
      choice(config, config.spelling({"checkpoint_format", "format"}), {"gptq", "gptq_v2"});
  return {Method::gptq, {group_of(config)}, bits_under(config, "bits", true), format == "gptq"};
}

void add_compressed_group(const Config& weights, ForeignScheme& scheme) {
  bits_under(weights, "num_bits", true);
  (weights.flag("symmetric", true) ? scheme.some_symmetric : scheme.some_asymmetric) = true;
  const std::string strategy =
      choice(weights, "strategy", {"tensor", "channel", "group", "tensor_group", "block"});
  if (strategy == "block") {
    scheme.blocks.push_back(block_under(weights, "block_structure"));
  } else if (strategy.ends_with("group") || !weights.has("strategy")) {
    scheme.blocks.push_back(weights.has("group_size") ? group_of(weights) : kWholeTensor);
  } else {
    scheme.blocks.push_back(strategy == "channel" ? kWholeRow : kWholeTensor);
  }
}

ForeignScheme compressed_tensors(const Config& config) {
  const auto check_format = [](const Config& owner) {
    choice(owner, "format",
           {"pack-quantized", "float-quantized", "naive-quantized", "nvfp4-pack-quantized", "mixed-precision",
            "dense"});
  };
  check_format(config);
  choice(config.child("sparsity_config"), "format", {"dense"});
  if (!config.child("transform_config").json().as_object().empty())
    config.reject("transform_config", "asks for rotated activations, which are not supported");
  ForeignScheme scheme{Method::compressed_tensors};
  const Config groups = config.child("config_groups");
  for (const auto& [name, unused] : groups.json().as_object()) {
    const Config group = groups.child(name);
    check_format(group);
    if (group.has("weights")) add_compressed_group(group.child("weights"), scheme);
  }
  return scheme;
}

}  // namespace

std::optional<ForeignScheme> ForeignScheme::of(const Config& model) {
  const Config config = model.child(model.spelling({"quantization_config", "compression_config"}));
  if (model.has("quantization") || !config.has("quant_method")) return std::nullopt;
  const std::string method =
      choice(config, "quant_method", {"awq", "bsgemm-moe", "compressed-tensors", "fp8", "gptq", "mxfp4"});
  if (method == "awq") return awq(config);
  if (method == "compressed-tensors") return compressed_tensors(config);
  if (method == "fp8" || method == "bsgemm-moe") return fp8(config);
  if (method == "gptq") return gptq(config);
  return std::nullopt;  // Its tensors are MLX's.
}

std::string ForeignScheme::unified_name(const std::string& tensor) {
  if (std::ranges::any_of(kUnusedEndings, [&](std::string_view ending) { return tensor.ends_with(ending); }))
    return "";
  for (const auto& [stored, unified] : kEndings) {
    if (tensor.ends_with(stored)) return tensor.substr(0, tensor.size() - stored.size()).append(unified);
  }
  return tensor;
}

}  // namespace treadle
