// Gemma 4's image encoders. They scale every image, up or down, to about the same number of tokens.

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"
#include "layers/attention.h"
#include "layers/clipped_linear.h"
#include "layers/mlp.h"
#include "layers/rope.h"
#include "layers/tower.h"
#include "models/decoder.h"
#include "models/encoders/gemma4_media.h"

namespace treadle {
namespace {

using Layers = EncoderTraits::Sight;

/// Lets an image's tokens see each other in those layers, if the config asks for that at all.
EncoderTraits with_sight(EncoderTraits traits, const Config& model, Layers layers) {
  if (model.json()["use_bidirectional_attention"] != Json("vision")) return traits;
  traits.sight = layers;
  if (layers == Layers::in_all_layers) traits.window = model.size("sliding_window");
  return traits;
}

PixelLevels levels_of(const Config& processor) {
  return {processor.with("do_normalize", processor.flag("do_normalize", false)), {0, 0, 0}, {1, 1, 1}};
}

/// A learned embedding of each column of patches, and one of each row.
class AxisPositions {
 public:
  enum class Layout : uint8_t { axis_first, axis_second };

  /// Only the `lines` that an image can reach are kept.
  AxisPositions(const Config& config, std::string_view key, const Weights& weights, std::string_view name,
                Layout layout, int lines, int width) {
    const int stored_lines = config.size(key);
    if (stored_lines < lines)
      config.reject(key, fmt::format("must be at least {} for the processor's max_soft_tokens", lines));
    const bool by_axis = layout == Layout::axis_first;
    const std::vector<float> stored =
        weights.array(name, by_axis ? Shape{kAxes, stored_lines, width} : Shape{stored_lines, kAxes, width});
    for (ptrdiff_t axis = 0; axis < kAxes; ++axis) {
      std::vector<float> table;
      for (ptrdiff_t line = 0; line < lines; ++line) {
        const auto entry =
            stored.begin() + width * (by_axis ? axis * stored_lines + line : line * kAxes + axis);
        table.insert(table.end(), entry, entry + width);
      }
      tables_[axis] = constant_rows(weights.upload(table), lines, width, width);
    }
  }

  void add_to(Step& step, const Patches& patches, Piece piece, const Tensor& hidden) const {
    const Tensor found = step.arena().take(piece.rows, hidden.cols, DType::f32);
    for (int axis = 0; axis < kAxes; ++axis) {
      std::vector<int32_t> lines;
      for (const Patches::Place& place : std::span(patches.places).subspan(piece.first, piece.rows))
        lines.push_back(axis == 0 ? place.column : place.row);
      step.backend().gather({tables_[axis], upload_to_arena(step, lines), found});
      step.backend().elementwise({.input = found, .output = hidden, .accumulate = true});
    }
  }

 private:
  static constexpr int kAxes = 2;

  std::array<Tensor, kAxes> tables_;
};

/// What both kinds share: an image's size and its place in the prompt.
class Gemma4Images : public Encoder {
 public:
  MediaLayout lay_out(std::string_view bytes, const MediaLimits& limits) const override {
    const auto [width, height] = fitted(image_size(bytes, limits));
    return {{{.token = opener_},
             {.token = traits().placeholder, .count = width / token_side() * (height / token_side())},
             {.token = closer_}}};
  }

  EncoderInput prepare(std::string_view bytes, const MediaLimits& limits) const override {
    const Image image = decode_image(bytes, limits);
    return resized_input(image, fitted({image.width, image.height}), filter_);
  }

 protected:
  Gemma4Images(const EncoderTraits& traits, const Config& model, const Config& vision,
               const Config& processor)
      : Encoder(traits),
        opener_(token_of(model, "boi_token_id")),
        closer_(token_of(model, "eoi_token_id")),
        shape_(shape_of(vision)),
        most_tokens_(
            processor.with_default("max_soft_tokens", 280).size_within("max_soft_tokens", 1, 1 << 14)),
        filter_(filter_of(processor, ResizeFilter::bicubic)) {
    check_resizes(processor);
    check_agrees(processor, "patch_size", shape_.size);
    check_agrees(processor, "pooling_kernel_size", shape_.group);
  }

  static Patches::Shape shape_of(const Config& vision) {
    return {vision.size_within("patch_size", 1, 256), vision.size_within("pooling_kernel_size", 1, 16)};
  }

  const Patches::Shape& shape() const { return shape_; }
  int token_side() const { return shape_.size * shape_.group; }
  int most_tokens() const { return most_tokens_; }

 private:
  ImageSize fitted(ImageSize given) const {
    const int side = token_side();
    const double area = static_cast<double>(given.width) * given.height;
    const double factor = std::sqrt(static_cast<double>(most_tokens_) * side * side / area);
    const auto columns = static_cast<int>(factor * given.width / side);
    const auto rows = static_cast<int>(factor * given.height / side);
    // A strip too thin for one token is stretched across, and keeps what it can of its length.
    if (rows == 0) return {std::min(given.width / given.height, most_tokens_) * side, side};
    if (columns == 0) return {side, std::min(given.height / given.width, most_tokens_) * side};
    return {columns * side, rows * side};
  }

  int32_t opener_;
  int32_t closer_;
  Patches::Shape shape_;
  int most_tokens_;
  ResizeFilter filter_;
};

/// Makes the tower's blocks. A stored head turns its first half with the column and its second with the row,
/// each as a RoPE of its own, so queries and keys are loaded in the order that one axial RoPE needs.
class BlockMaker {
 public:
  BlockMaker(const Config& vision, const Weights& tower)
      : config_(vision),
        heads_(AttentionShape::of(vision)),
        epsilon_(static_cast<float>(vision.positive("rms_norm_eps", 1e-6))) {
    const int head_dim = heads_.kv.head_dim;
    check_axial_heads(vision, "head_dim", head_dim);
    const double theta = vision.child("rope_parameters").positive("rope_theta", 100);
    common_ = {.heads = heads_.heads,
               .kv = heads_.kv,
               .rope = RopeTable::axial(head_dim, theta).upload(tower),
               .value_norm = tower.rms_norm(std::vector<float>(head_dim, 1), epsilon_)};
  }

  TowerBlock make(const Weights& layer) const {
    const Weights attention = layer["self_attn"];
    const int width = heads_.width;
    const int kv_width = heads_.kv.heads * heads_.kv.head_dim;
    const Norm before = norm(layer["input_layernorm"]);
    const ClippedLinear queries(config_, {attention["q_proj"], heads_.query_width(), order_of(heads_.heads)},
                                width, before);
    const ClippedLinear keys(config_, {attention["k_proj"], kv_width, order_of(heads_.kv.heads)}, width,
                             before);
    const ClippedLinear values(config_, {attention["v_proj"], kv_width}, width, before);
    const ClippedLinear output(config_, {attention["o_proj"], width}, heads_.query_width());
    const auto keys_and_values = [=](Step& step, const Tensor& hidden) {
      const Tensor both = step.arena().take(hidden.rows, 2 * kv_width, DType::f32);
      keys(step, hidden, {both.slice_cols(0, kv_width)});
      values(step, hidden, {both.slice_cols(kv_width, kv_width)});
      return both;
    };
    const auto make_queries = [=](Step& step, const Tensor& hidden) {
      return queries.in_float32(step, hidden);
    };
    AttentionOp op = common_;
    op.query_norm = head_norm(attention["q_norm"]);
    op.key_norm = head_norm(attention["k_norm"]);
    return {keys_and_values,
            make_queries,
            op,
            {output, norm(layer["post_attention_layernorm"])},
            feed_forward(layer)};
  }

 private:
  Norm norm(const Weights& module) const { return module.rms_norm(heads_.width, epsilon_); }

  std::vector<RowRun> order_of(int heads) const {
    const int quarter = heads_.kv.head_dim / 4;
    std::vector<RowRun> runs;
    for (int head = 0; head < heads; ++head) {
      for (const int stored : {2, 0, 3, 1}) runs.push_back({(4 * head + stored) * quarter, quarter});
    }
    return runs;
  }

  Norm head_norm(const Weights& module) const {
    const std::vector<float> stored = module.values("weight", heads_.kv.head_dim);
    std::vector<float> weight;
    for (const auto [first, count] : order_of(1))
      weight.insert(weight.end(), stored.begin() + first, stored.begin() + first + count);
    return module.rms_norm(weight, epsilon_);
  }

  Branch feed_forward(const Weights& layer) const {
    const int inner = config_.size("intermediate_size");
    const Norm before = norm(layer["pre_feedforward_layernorm"]);
    const ClippedLinear gate(config_, {layer["mlp.gate_proj"], inner}, heads_.width, before);
    const ClippedLinear up(config_, {layer["mlp.up_proj"], inner}, heads_.width, before);
    const ClippedLinear down(config_, {layer["mlp.down_proj"], heads_.width}, inner);
    const Activation activation = gate_activation(config_);
    const auto run = [=](Step& step, const Tensor& input, const Destination& result) {
      const Tensor gated = gate.in_float32(step, input);
      step.backend().elementwise(
          {.input = gated, .activation = activation, .gate = up.in_float32(step, input), .output = gated});
      down(step, gated, result);
    };
    return {run, norm(layer["post_feedforward_layernorm"])};
  }

  const Config& config_;
  AttentionShape heads_;
  float epsilon_;
  AttentionOp common_;
};

PatchMerger pooler_of(const Config& model, const Config& vision, const Weights& weights) {
  const int width = vision.size("hidden_size");
  const bool standardizes = vision.flag("standardize", false);
  const Weights tower = weights["vision_tower"];
  const float* centre = standardizes ? tower.upload(tower.values("std_bias", width)) : nullptr;
  const float* scale = standardizes ? tower.upload(tower.values("std_scale", width)) : nullptr;
  const Linear projection = gemma4_projection(model, vision, weights["embed_vision"], width);
  const auto run = [=](Step& step, const Tensor& groups, const Destination& result) {
    const Tensor pooled = mean_of_patches(step, groups, width, std::sqrt(static_cast<float>(width)));
    if (standardizes) {
      step.backend().elementwise({.input = constant_rows(centre, pooled.rows, width, 0),
                                  .scale = -1,
                                  .output = pooled,
                                  .accumulate = true});
      step.backend().elementwise(
          {.input = pooled, .gate = constant_rows(scale, pooled.rows, width, 0), .output = pooled});
    }
    projection(step, pooled, result);
  };
  return {{}, run};
}

class VisionTower : public Gemma4Images {
 public:
  VisionTower(const Config& model, const Config& vision, const Config& processor, const Weights& weights,
              Layers layers)
      : Gemma4Images(with_sight(traits_of(model, vision), model, layers), model, vision, processor),
        levels_(levels_of(processor).centred()),
        embedding_(
            {{at_encoder_end(weights["vision_tower.patch_embedder.input_proj"]), vision.size("hidden_size")}},
            Image::kChannels * shape().size * shape().size, {}),
        positions_(vision, "position_embedding_size", weights["vision_tower.patch_embedder"],
                   "position_embedding_table", AxisPositions::Layout::axis_first,
                   most_tokens() * shape().group, embedding_.outputs()),
        pooler_(pooler_of(model, vision, weights)) {
    const BlockMaker maker(vision, weights);
    for (int index = 0; index < layer_count(vision); ++index)
      blocks_.push_back(maker.make(within_encoder(weights["vision_tower.encoder.layers"])[index]));
  }

  void plan(EncoderWork& work, const EncoderInput& input, std::span<const Tensor> outputs) const override {
    const Patches& patches = work.keep(Patches(input.images, shape()));
    const Tensor hidden = work.take(patches.count(), embedding_.outputs());
    work.add({hidden.rows, 3.0 * shape().size * shape().size * hidden.cols,
              [this, &patches, hidden](Step& step, Piece piece) {
                embedding_(step, levels_.upload(step, patches, piece, DType::f32), {piece.of(hidden)});
                positions_.add_to(step, patches, piece, piece.of(hidden));
              }});
    plan_tower(work, blocks_, patches, hidden);
    pooler_.plan(work, patches, hidden, outputs[0]);
  }

 private:
  static EncoderTraits traits_of(const Config& model, const Config& vision) {
    // The gate, its partner and their clamped product all exist at once.
    return gemma4_traits(model, "image_token_id",
                         tower_scratch_width(vision) + 2 * vision.size("intermediate_size"));
  }

  PixelLevels levels_;
  Linear embedding_;
  AxisPositions positions_;
  PatchMerger pooler_;
  std::vector<TowerBlock> blocks_;
};

/// Each token is made from its own pixels alone.
class VisionEmbedder : public Gemma4Images {
 public:
  VisionEmbedder(const Config& model, const Config& vision, const Config& processor, const Weights& weights)
      : Gemma4Images(traits_of(model, vision), model, vision, processor),
        width_(vision.size("mm_embed_dim")),
        levels_(levels_of(processor)),
        embedding_(
            {{at_encoder_end(weights["vision_embedder.patch_dense"]), width_}}, values_of_token(vision),
            {.norm = weights["vision_embedder.patch_ln1"].layer_norm(values_of_token(vision), kEpsilon),
             .needs_bias = true}),
        patch_norm_(weights["vision_embedder.patch_ln2"].layer_norm(width_, kEpsilon)),
        positions_(vision, "mm_posemb_size", weights["vision_embedder"], "pos_embedding",
                   AxisPositions::Layout::axis_second, most_tokens(), width_),
        sum_norm_(weights["vision_embedder.pos_norm"].layer_norm(width_, kEpsilon)),
        projection_(gemma4_projection(model, vision, weights["embed_vision"], width_)) {}

  void plan(EncoderWork& work, const EncoderInput& input, std::span<const Tensor> outputs) const override {
    const Patches& patches = work.keep(Patches(input.images, {token_side()}));
    const auto run = [this, &patches, output = outputs[0]](Step& step, Piece piece) {
      const Tensor hidden = step.arena().take(piece.rows, width_, DType::f32);
      // In float32, as the first norm magnifies the rounding of a patch that is nearly even.
      embedding_(step, levels_.upload(step, patches, piece, DType::f32), {hidden});
      step.backend().elementwise({.input = hidden, .norm = patch_norm_, .output = hidden});
      positions_.add_to(step, patches, piece, hidden);
      step.backend().elementwise({.input = hidden, .norm = sum_norm_, .output = hidden});
      projection_(step, hidden, {piece.of(output)});
    };
    work.add({patches.count(), (3.0 * token_side() * token_side() + traits().width) * width_, run});
  }

 private:
  static constexpr float kEpsilon = 1e-5F;

  static int values_of_token(const Config& vision) {
    const Patches::Shape shape = shape_of(vision);
    return Image::kChannels * shape.size * shape.group * shape.size * shape.group;
  }

  static EncoderTraits traits_of(const Config& model, const Config& vision) {
    return with_sight(
        gemma4_traits(model, "image_token_id", values_of_token(vision) + 2 * vision.size("mm_embed_dim")),
        model, Layers::in_all_layers);
  }

  int width_;
  PixelLevels levels_;
  Linear embedding_;
  Norm patch_norm_;
  AxisPositions positions_;
  Norm sum_norm_;
  Linear projection_;
};

}  // namespace

std::shared_ptr<Encoder> gemma4_vision_tower(const Config& model, const Config& processor,
                                             const Weights& weights, EncoderTraits::Sight sight) {
  const Config vision = model.child("vision_config").with_defaults(R"({
      "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 16, "num_attention_heads": 12,
      "num_key_value_heads": 12, "head_dim": 64, "hidden_activation": "gelu_pytorch_tanh", "patch_size": 16,
      "pooling_kernel_size": 3, "position_embedding_size": 10240})");
  return std::make_shared<VisionTower>(model, vision, processor, weights, sight);
}

std::shared_ptr<Encoder> gemma4_vision_embedder(const Config& model, const Config& processor,
                                                const Weights& weights) {
  const Config vision = model.child("vision_config").with_defaults(R"({
      "patch_size": 16, "pooling_kernel_size": 3, "mm_embed_dim": 3840, "mm_posemb_size": 1120})");
  return std::make_shared<VisionEmbedder>(model, vision, processor, weights);
}

}  // namespace treadle
