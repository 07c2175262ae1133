// The image encoders of Qwen2.5-VL, and of Qwen3-VL and Qwen3.5. They take an image whole, near its own size.

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "layers/mlp.h"
#include "layers/rope.h"
#include "layers/tower.h"
#include "models/decoder.h"
#include "models/encoders/towers.h"

namespace treadle {
namespace {

constexpr float kEpsilon = 1e-6F;
constexpr int kMostAspectRatio = 200;

/// Chooses sides that are multiples of a token's, for an area within two bounds.
class Resizer {
 public:
  Resizer(const Config& processor, int token_side) : unit_(token_side) {
    if (!processor.flag("do_resize", true)) return;
    const Config size = processor.child("size");
    least_ =
        processor.count("min_pixels", size.count(size.spelling({"shortest_edge", "min_pixels"}), 56 * 56));
    most_ = processor.size("max_pixels",
                           size.size(size.spelling({"longest_edge", "max_pixels"}), 28 * 28 * 1280));
  }

  ImageSize operator()(ImageSize given) const {
    const double width = given.width;
    const double height = given.height;
    if (std::max(width, height) / std::min(width, height) > kMostAspectRatio) {
      fail("it is {} by {} pixels, but this model takes no side more than {} times the other", given.width,
           given.height, kMostAspectRatio);
    }
    const auto pixels = [&](double units) { return std::max(1, static_cast<int>(units)) * unit_; };
    const double columns = std::nearbyint(width / unit_);
    const double rows = std::nearbyint(height / unit_);
    const double area = columns * rows * unit_ * unit_;
    if (area > most_) {
      const double excess = std::sqrt(width * height / most_);
      return {pixels(std::floor(width / excess / unit_)), pixels(std::floor(height / excess / unit_))};
    }
    if (area >= least_) return {pixels(columns), pixels(rows)};
    const double growth = std::sqrt(least_ / (width * height));
    return {pixels(std::ceil(width * growth / unit_)), pixels(std::ceil(height * growth / unit_))};
  }

 private:
  int unit_;
  double least_ = 0;
  double most_ = HUGE_VAL;
};

/// A square table of learned positions, stretched over an image from corner to corner.
class PositionTable {
 public:
  PositionTable(const Weights& weights, int entries, int width)
      : table_(weights.load_table(entries, width, false)), side_(static_cast<int>(std::sqrt(entries))) {}

  void add_to(Step& step, const Patches& patches, Piece piece, const Tensor& hidden) const {
    constexpr int kCorners = 4;
    const int height = patches.images[0].height / patches.shape.size;
    const int width = patches.images[0].width / patches.shape.size;
    std::vector<int32_t> entries;
    std::vector<float> shares;
    for (int corner = 0; corner < kCorners; ++corner) {
      for (const Patches::Place& place : std::span(patches.places).subspan(piece.first, piece.rows)) {
        const auto [row, row_share] = neighbour(place.row, height, corner / 2);
        const auto [column, column_share] = neighbour(place.column, width, corner % 2);
        entries.push_back(row * side_ + column);
        shares.push_back(row_share * column_share);
      }
    }
    const int32_t* ids = upload_to_arena(step, entries);
    const float* scales = upload_to_arena(step, shares);
    const Tensor found = step.arena().take(piece.rows, hidden.cols, DType::f32);
    for (int corner = 0; corner < kCorners; ++corner, ids += piece.rows, scales += piece.rows) {
      step.backend().embed(
          {.table = table_.matrix, .ids = ids, .output = found, .lora = step.adapted(table_.lora)});
      step.backend().elementwise(
          {.input = found, .output = hidden, .accumulate = true, .row_scales = scales});
    }
  }

 private:
  /// The entry before a patch, or with `next` of 1 the one after, and its share in the patch.
  std::pair<int, float> neighbour(int index, int count, int next) const {
    const float place = static_cast<float>(index * (side_ - 1)) / static_cast<float>(std::max(count - 1, 1));
    const int entry = static_cast<int>(place) + next;
    return {std::min(entry, side_ - 1), 1 - std::abs(place - static_cast<float>(entry))};
  }

  Projection table_;
  int side_;
};

/// What differs between the generations.
struct Parts {
  std::vector<TowerBlock> blocks;
  std::vector<std::pair<int, PatchMerger>> mergers;  ///< For each output, with the block that it follows.
  std::optional<PositionTable> positions = {};
  int window = 0;
};

/// The sizes that both generations state alike.
struct Dimensions {
  Dimensions(const Config& model, const Config& vision_config)
      : config(vision_config),
        depth(config.size_within("depth", 1, 4096)),
        width(config.size("hidden_size")),
        inner(config.size("intermediate_size")),
        patch(config.size_within("patch_size", 1, 256)),
        group(config.size_within("spatial_merge_size", 1, 16)),
        output(model.size("hidden_size")) {}

  int merged() const { return group * group * width; }

  Config config;
  int depth;
  int width;
  int inner;
  int patch;
  int group;
  int output;
};

class QwenVision : public Encoder {
 public:
  QwenVision(int32_t token, const Dimensions& sizes, const Config& processor, const Weights& tower,
             Parts parts)
      : Encoder({.marker = token,
                 .placeholder = token,
                 .width = sizes.output,
                 .outputs = static_cast<int>(parts.mergers.size()),
                 .scratch_width = tower_scratch_width(sizes.config)}),
        shape_{sizes.patch, sizes.group, parts.window},
        resizer_(processor, sizes.patch * sizes.group),
        filter_(filter_of(processor, ResizeFilter::bicubic)),
        levels_(processor, kClipMean, kClipDeviation),
        embedding_(patch_projection(tower["patch_embed.proj"], sizes.width, sizes.patch,
                                    sizes.config.size("temporal_patch_size", 2))),
        parts_(std::move(parts)) {
    check_agrees(processor, "patch_size", sizes.patch);
    check_agrees(processor, "merge_size", sizes.group);
  }

  MediaLayout lay_out(std::string_view bytes, const MediaLimits& limits) const override {
    const auto [width, height] = resizer_(image_size(bytes, limits));
    const int side = shape_.size * shape_.group;
    return {{{.token = traits().placeholder, .count = height / side * (width / side)}}, width / side};
  }

  EncoderInput prepare(std::string_view bytes, const MediaLimits& limits) const override {
    const Image image = decode_image(bytes, limits);
    return resized_input(image, resizer_({image.width, image.height}), filter_);
  }

  void plan(EncoderWork& work, const EncoderInput& input, std::span<const Tensor> outputs) const override {
    const Patches& patches = work.keep(Patches(input.images, shape_));
    const Tensor hidden = work.take(patches.count(), embedding_.outputs());
    work.add({hidden.rows, 3.0 * shape_.size * shape_.size * hidden.cols,
              [this, &patches, hidden](Step& step, Piece piece) {
                embedding_(step, levels_.upload(step, patches, piece), {piece.of(hidden)});
                if (parts_.positions) parts_.positions->add_to(step, patches, piece, piece.of(hidden));
              }});
    plan_tower(work, parts_.blocks, patches, hidden, [&](int block) {
      for (size_t index = 0; index < outputs.size(); ++index) {
        const auto& [after, merger] = parts_.mergers[index];
        if (after == block) merger.plan(work, patches, hidden, outputs[index]);
      }
    });
  }

 private:
  Patches::Shape shape_;
  Resizer resizer_;
  ResizeFilter filter_;
  PixelLevels levels_;
  Linear embedding_;
  Parts parts_;
};

AttentionOp attention_of(const Dimensions& sizes, const Weights& tower) {
  AttentionOp op = tower_attention(sizes.config, "num_heads", sizes.width);
  check_axial_heads(sizes.config, "num_heads", op.kv.head_dim);
  const double theta = sizes.config.child("rope_parameters").positive("rope_theta", 1e4);
  op.rope = RopeTable::axial(op.kv.head_dim, theta).upload(tower);
  return op;
}

TowerBlock block_of(const Weights& attention, const AttentionOp& op, const Norm& norm, const Mlp& mlp) {
  const int width = op.heads * op.kv.head_dim;
  const auto part = [&](RowRun rows) {
    return Linear({{attention["qkv"], 3 * width, {rows}}}, width, {.norm = norm});
  };
  const Linear keys_and_values = part({width, 2 * width});
  const Linear queries = part({0, width});
  const Linear output({{attention["proj"], width}}, width, {});
  return {keys_and_values, queries, op, {output}, {mlp}};
}

Mlp merging_mlp(const Dimensions& sizes, const Weights& first, const Weights& second, const Norm& norm = {}) {
  return {Linear({{first, sizes.merged()}}, sizes.merged(), {norm, Activation::gelu}),
          Linear({{second, sizes.output}}, sizes.merged(), {})};
}

Parts qwen2_5_parts(const Dimensions& sizes, const Weights& tower) {
  Parts parts{.window = sizes.config.size_within("window_size", sizes.patch * sizes.group, 1 << 20) /
                        sizes.group / sizes.patch};
  const AttentionOp attention = attention_of(sizes, tower);
  const Activation activation = activation_of(sizes.config, "hidden_act", "silu");
  for (int index = 0; index < sizes.depth; ++index) {
    const Weights block = tower["blocks"][index];
    const Mlp mlp(
        Linear({{block["mlp.gate_proj"], sizes.inner}, {block["mlp.up_proj"], sizes.inner}}, sizes.width,
               {block["norm2"].rms_norm(sizes.width, kEpsilon), activation, Merge::gated}),
        Linear({{block["mlp.down_proj"], sizes.width}}, sizes.inner, {}));
    parts.blocks.push_back(
        block_of(block["attn"], attention, block["norm1"].rms_norm(sizes.width, kEpsilon), mlp));
    parts.blocks.back().windowed = !lists_layer(sizes.config, "fullatt_block_indexes", index);
  }
  const Mlp mlp = merging_mlp(sizes, tower["merger.mlp.0"], tower["merger.mlp.2"]);
  parts.mergers.emplace_back(sizes.depth - 1,
                             PatchMerger{tower["merger.ln_q"].rms_norm(sizes.width, kEpsilon), mlp});
  return parts;
}

Parts qwen3_parts(const Dimensions& sizes, const Weights& tower, const Json::Array& deep_blocks) {
  Parts parts{.positions = PositionTable(tower["pos_embed"], sizes.config.size("num_position_embeddings"),
                                         sizes.width)};
  const AttentionOp attention = attention_of(sizes, tower);
  const Activation activation = activation_of(sizes.config, "hidden_act", "gelu_pytorch_tanh");
  for (int index = 0; index < sizes.depth; ++index) {
    const Weights block = tower["blocks"][index];
    const Mlp mlp(Linear({{block["mlp.linear_fc1"], sizes.inner}}, sizes.width,
                         {block["norm2"].layer_norm(sizes.width, kEpsilon), activation}),
                  Linear({{block["mlp.linear_fc2"], sizes.width}}, sizes.inner, {}));
    parts.blocks.push_back(
        block_of(block["attn"], attention, block["norm1"].layer_norm(sizes.width, kEpsilon), mlp));
  }
  const Mlp mlp = merging_mlp(sizes, tower["merger.linear_fc1"], tower["merger.linear_fc2"]);
  parts.mergers.emplace_back(sizes.depth - 1,
                             PatchMerger{tower["merger.norm"].layer_norm(sizes.width, kEpsilon), mlp});
  // DeepStack: these mergers normalise a group as a whole.
  for (int index = 0; index < sizes.depth; ++index) {
    const auto listed = std::ranges::find(deep_blocks, Json(index));
    if (listed == deep_blocks.end()) continue;
    const Weights merger = tower["deepstack_merger_list"][static_cast<int>(listed - deep_blocks.begin())];
    const Norm norm = merger["norm"].layer_norm(sizes.merged(), kEpsilon);
    parts.mergers.emplace_back(
        index, PatchMerger{{}, merging_mlp(sizes, merger["linear_fc1"], merger["linear_fc2"], norm)});
  }
  return parts;
}

void build_qwen2_5(const Config& config, const ProcessorConfig& processor, const Weights& weights,
                   Encoders& encoders) {
  const Dimensions sizes(config, config.child("vision_config").with_defaults(R"({
      "depth": 32, "hidden_size": 3584, "intermediate_size": 3420, "num_heads": 16, "patch_size": 14,
      "spatial_merge_size": 2, "window_size": 112, "fullatt_block_indexes": [7, 15, 23, 31]})"));
  const Weights tower = weights["vision_tower"];
  encoders.images = std::make_shared<QwenVision>(token_of(config, "image_token_id"), sizes, processor.images,
                                                 tower, qwen2_5_parts(sizes, tower));
}

template <bool kDeepStack>
void build_qwen3(const Config& config, const ProcessorConfig& processor, const Weights& weights,
                 Encoders& encoders) {
  const Dimensions sizes(config, config.child("vision_config").with_defaults(R"({
      "depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16, "patch_size": 16,
      "spatial_merge_size": 2, "num_position_embeddings": 2304, "deepstack_visual_indexes": [8, 16, 24]})"));
  const Weights tower = weights["vision_tower"];
  const Json::Array deep_blocks = kDeepStack ? sizes.config.list("deepstack_visual_indexes") : Json::Array{};
  encoders.images = std::make_shared<QwenVision>(token_of(config, "image_token_id"), sizes, processor.images,
                                                 tower, qwen3_parts(sizes, tower, deep_blocks));
}

void adapt(Checkpoint& checkpoint) {
  adapt_kernel(checkpoint, "vision_tower.patch_embed.proj.weight");
}

}  // namespace

const Towers kQwen25Towers{build_qwen2_5, adapt};
const Towers kQwen3Towers{build_qwen3<true>, adapt};
const Towers kQwen35Towers{build_qwen3<false>, adapt};

}  // namespace treadle
