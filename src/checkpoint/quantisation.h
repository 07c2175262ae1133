#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "checkpoint/matrix_source.h"

namespace treadle {

struct MatrixRole;
struct Quantisation;

/// What a family says about quantising its matrices, as mlx-lm's model of it does. Modules are named by
/// their ends.
struct QuantisationRules {
  std::array<std::string_view, 2> routers{};  ///< 8-bit affine in groups of 64, unless a recipe decides.
  std::string_view always_float{};            ///< What mlx-lm cannot load in packed form.
  std::string_view never_cast{};              ///< A tensor that keeps its stored type.
  std::string_view default_recipe{};          ///< For `convert`, when it is given no width or mode.
  /// Has the last word on each matrix. An empty result leaves it as it is.
  std::optional<Quantisation> (*overrule)(const MatrixRole& role, const Quantisation& chosen) = nullptr;
  bool float32_vectors = false;  ///< `convert` writes all but the matrices in float32.
};

/// One matrix of a model, as far as recipes care.
struct MatrixRole {
  std::string_view module;
  bool routed = false;  ///< A stack of experts.
  int layers = 0;       ///< Of the whole model.
};

struct Quantisation {
  enum class Mode : uint8_t { affine, mxfp4, nvfp4, mxfp8 };
  enum class Recipe : uint8_t {
    uniform,
    mixed,  ///< `high_bits` for the head, and for the value and down projections of some layers.
    moe,    ///< `high_bits` for all but the routed experts.
  };

  int bits = 4;
  int group_size = 64;
  Mode mode = Mode::affine;
  Recipe recipe = Recipe::uniform;
  int high_bits = 0;

  /// From mlx-lm's settings, in which zero or empty means the default. Throws unless they go together.
  static Quantisation of(std::string_view mode, int bits, int group_size, std::string_view recipe = {});

  WeightFormat format(DType dtype) const;
  /// What the recipe and the family's rules make of this for one matrix. Empty if it stays as it is.
  std::optional<Quantisation> for_matrix(const MatrixRole& role, const QuantisationRules& rules) const;
  /// The matrix, quantised as it is read. One that is in a packed format of MLX already, or whose width is
  /// not a multiple of the group, stays as it is.
  SharedSource apply(SharedSource source) const;
};

/// Whether quantising would leave a matrix of this format alone.
inline bool is_mlx_packed(const WeightFormat& format) {
  return !format.is_dense() && format.is_mlx();
}

/// "affine", "mxfp4", "nvfp4" or "mxfp8", for such a format.
std::string mode_name(const WeightFormat& format);

}  // namespace treadle
