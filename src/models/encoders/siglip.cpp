#include "models/encoders/siglip.h"

#include "layers/mlp.h"
#include "models/decoder.h"

namespace treadle {

Siglip::Siglip(const Config& config, const Weights& weights, PixelLevels levels)
    : patch_size_(config.size_within("patch_size", 1, 256)),
      side_(config.size_within("image_size", patch_size_, 1 << 14) / patch_size_),
      levels_(std::move(levels)),
      embedding_(
          patch_projection(weights["embeddings.patch_embedding"], config.size("hidden_size"), patch_size_)),
      positions_(weights["embeddings.position_embedding"].load_table(side_ * side_, width(), false)) {
  const auto epsilon = static_cast<float>(config.positive("layer_norm_eps", 1e-6));
  const int inner = config.size("intermediate_size");
  const AttentionOp op = tower_attention(config, "num_attention_heads", width());
  const Activation activation = activation_of(config, "hidden_act", "gelu_pytorch_tanh");
  for (int index = 0; index < layer_count(config); ++index) {
    const Weights layer = weights["encoder.layers"][index];
    const Mlp mlp(Linear({{layer["mlp.fc1"], inner}}, width(),
                         {layer["layer_norm2"].layer_norm(width(), epsilon), activation}),
                  Linear({{layer["mlp.fc2"], width()}}, inner, {}));
    blocks_.push_back(TowerBlock::of(layer["self_attn"], "out_proj", op,
                                     layer["layer_norm1"].layer_norm(width(), epsilon), {mlp}));
  }
  final_norm_ = weights["post_layernorm"].layer_norm(width(), epsilon);
}

Tensor Siglip::plan(EncoderWork& work, const Patches& patches, std::span<const int> lines) const {
  const Tensor hidden = work.take(patches.count(), width());
  const auto embed = [=, this, &patches](Step& step, Piece piece) {
    embedding_(step, levels_.upload(step, patches, piece), {piece.of(hidden)});
    std::vector<int32_t> ids;
    for (const Patches::Place& place : std::span(patches.places).subspan(piece.first, piece.rows))
      ids.push_back(lines[place.row] * side_ + lines[place.column]);
    step.backend().embed({.table = positions_.matrix,
                          .ids = upload_to_arena(step, ids),
                          .output = piece.of(hidden),
                          .accumulate = true,
                          .lora = step.adapted(positions_.lora)});
  };
  work.add({hidden.rows, 3.0 * patch_size_ * patch_size_ * width(), embed});
  plan_tower(work, blocks_, patches, hidden);
  return hidden;
}

}  // namespace treadle
