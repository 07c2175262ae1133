#pragma once

#include "layers/block.h"
#include "layers/patches.h"

namespace treadle {

/// A transformer block in which patches see each other both ways. All keys and values are stored before any
/// query is made, so that either half can run a few rows at a time.
struct TowerBlock {
  /// From the residual stream, so with its norm.
  using Projector = std::function<Tensor(Step& step, const Tensor& hidden)>;

  Projector keys_and_values;  ///< Side by side.
  Projector queries;
  AttentionOp attention;  ///< With its heads, their norms, RoPE and scale.
  Branch output;          ///< From the heads' results.
  Branch feed_forward;
  bool windowed = false;

  /// With the plain modules q_proj, k_proj and v_proj, which follow the norm.
  static TowerBlock of(const Weights& weights, std::string_view output_name, const AttentionOp& op,
                       const Norm& norm, const Branch& feed_forward);
};

/// The attention of so many heads that share a width. Throws an error that names `heads_key` if they cannot.
AttentionOp tower_attention(const Config& config, std::string_view heads_key, int width);

/// Throws unless such heads can give half of their pairs to rows and half to columns.
void check_axial_heads(const Config& config, std::string_view key, int head_dim);

/// The numbers that a row of a tower of plain blocks takes from the arena.
int tower_scratch_width(const Config& config);

/// Adds the blocks' work on `hidden` (float32, a row for each patch), and lets `after_block` add more. A
/// patch's positions are 0, its row and its column.
void plan_tower(EncoderWork& work, std::span<const TowerBlock> blocks, const Patches& patches,
                const Tensor& hidden, const std::function<void(int block)>& after_block = {});

/// Makes a token of each group of patches.
struct PatchMerger {
  Norm patch_norm;
  Branch::Layer projection;  ///< Its input has a group's patches side by side.

  /// The output is in reading order.
  void plan(EncoderWork& work, const Patches& patches, const Tensor& hidden, const Tensor& output) const;
};

/// The mean of each row's patches, which lie side by side, in float32 in the step's arena.
Tensor mean_of_patches(Step& step, const Tensor& groups, int width, float scale = 1);

}  // namespace treadle
