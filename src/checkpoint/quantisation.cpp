#include "checkpoint/quantisation.h"

#include <algorithm>

#include "checkpoint/module_name.h"
#include "core/error.h"

namespace treadle {
namespace {

using Mode = Quantisation::Mode;
using Recipe = Quantisation::Recipe;

struct Preset {
  std::string_view name;
  Quantisation settings;
};

constexpr Preset kModes[] = {{"affine", {4, 64, Mode::affine}},
                             {"mxfp4", {4, 32, Mode::mxfp4}},
                             {"nvfp4", {4, 16, Mode::nvfp4}},
                             {"mxfp8", {8, 32, Mode::mxfp8}}};

constexpr Preset kRecipes[] = {{"mixed_2_6", {2, 64, Mode::affine, Recipe::mixed, 6}},
                               {"mixed_3_4", {3, 64, Mode::affine, Recipe::mixed, 4}},
                               {"mixed_3_6", {3, 64, Mode::affine, Recipe::mixed, 6}},
                               {"mixed_4_6", {4, 64, Mode::affine, Recipe::mixed, 6}},
                               {"moe_4_8", {4, 64, Mode::affine, Recipe::moe, 8}}};

Quantisation find_preset(std::span<const Preset> presets, std::string_view flag, std::string_view name) {
  std::string known;
  for (const Preset& preset : presets) {
    if (preset.name == name) return preset.settings;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", preset.name);
  }
  fail("{} must be one of {}, not '{}'", flag, known, name);
}

/// The first and the last eighth of the layers are favoured, and every third between them.
bool is_sensitive(const MatrixRole& role) {
  const auto mentions = [&](std::string_view part) {
    return role.module.find(part) != std::string_view::npos;
  };
  const int layer = layer_of(role.module).value_or(0);
  const int eighth = role.layers / 8;
  const bool favoured = layer < eighth || layer >= 7 * role.layers / 8 || (layer - eighth) % 3 == 2;
  return mentions("lm_head") || (favoured && (mentions("v_proj") || mentions("down_proj")));
}

}  // namespace

Quantisation Quantisation::of(std::string_view mode, int bits, int group_size, std::string_view recipe) {
  Quantisation result = find_preset(kModes, "--q-mode", mode.empty() ? "affine" : mode);
  if (result.mode != Mode::affine) {
    if (!recipe.empty()) fail("the recipe {} is for the affine mode, not for {}", recipe, mode);
    if (bits != 0 && bits != result.bits) fail("{} has {} bits, not {}", mode, result.bits, bits);
    if (group_size != 0 && group_size != result.group_size)
      fail("{} has a group size of {}, not {}", mode, result.group_size, group_size);
    return result;
  }
  if (!recipe.empty()) result = find_preset(kRecipes, "--quant-predicate", recipe);
  if (bits != 0) result.bits = bits;
  if (group_size != 0) result.group_size = group_size;
  result.format(DType::f32);  // Throws for a width or a group size that MLX lacks.
  return result;
}

WeightFormat Quantisation::format(DType dtype) const {
  if (mode == Mode::mxfp4) return WeightFormat::mxfp4(dtype);
  if (mode == Mode::nvfp4) return WeightFormat::nvfp4(dtype);
  return mode == Mode::mxfp8 ? WeightFormat::mxfp8(dtype) : WeightFormat::affine(dtype, bits, group_size);
}

std::optional<Quantisation> Quantisation::for_matrix(const MatrixRole& role,
                                                     const QuantisationRules& rules) const {
  const auto names_it = [&](std::string_view end) { return !end.empty() && role.module.ends_with(end); };
  if (names_it(rules.always_float)) return std::nullopt;
  Quantisation chosen = std::ranges::any_of(rules.routers, names_it) ? Quantisation{8, 64} : *this;
  if (recipe != Recipe::uniform) {
    const bool high = recipe == Recipe::moe ? !role.routed : is_sensitive(role);
    chosen = {high ? high_bits : bits, group_size};
  }
  return rules.overrule != nullptr ? rules.overrule(role, chosen) : chosen;
}

SharedSource Quantisation::apply(SharedSource source) const {
  const WeightFormat stored = source->format();
  if (is_mlx_packed(stored) || source->cols() % group_size != 0) return source;
  return converted(std::move(source), format(stored.is_dense() ? stored.dtype : DType::bf16));
}

std::string mode_name(const WeightFormat& format) {
  return format.kind == WeightFormat::Kind::affine ? "affine" : format.name();
}

}  // namespace treadle
