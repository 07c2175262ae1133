// DiffusionGemma: one Gemma 4 stack that is both the encoder of known tokens and the decoder of canvases.

#include <algorithm>
#include <filesystem>

#include "backend/denoising_ops.h"
#include "checkpoint/module_name.h"
#include "core/file.h"
#include "layers/mlp.h"
#include "models/diffusion/network.h"
#include "models/encoders/towers.h"
#include "models/family.h"
#include "models/gemma4.h"

namespace treadle {
namespace {

constexpr std::string_view kDecoder = "model.decoder";
constexpr std::string_view kEncoder = "model.encoder.language_model";
// The embedding is transposed so many tokens at a time, which bounds what loading holds in memory.
constexpr int kSliceTokens = 32768;

DiffusionProfile profile_of(const Config& config) {
  const std::string path = std::filesystem::path(config.path()).replace_filename("generation_config.json");
  const Config generation =
      path_exists(path) ? Config(read_json_file(path), path) : config.child("generation_config");
  const int length = config.size_within("canvas_length", 1, kMaxBlockLength);
  // mlx-vlm also reads these settings from groups of their own.
  const auto group = [&](std::string_view key) {
    return generation.has(key) ? generation.child(key) : generation;
  };
  const Config schedule = group("linear_temperature_schedule_config");
  const Config stopping = group("diffusion_stopping_config");
  const double coldest = schedule.number("t_min", 0.4);
  if (coldest < 0) schedule.reject("t_min", "must not be negative");
  return {
      .kind = DiffusionProfile::Kind::canvas,
      .defaults = {.generation_mode = "diffusion",
                   .diffusion_sampler = "entropy-bound",
                   .block_length = length,
                   .max_denoising_steps = generation.size("max_denoising_steps", 48),
                   .threshold = 0.9F,
                   .stability_steps = stopping.count("stability_threshold", 1),
                   .diffusion_min_canvas_length = 64,
                   .diffusion_max_canvas_length = length,
                   .diffusion_full_canvas = false},
      .longest_block = length,
      .first_temperature = static_cast<float>(schedule.positive("t_max", 0.8)),
      .last_temperature = static_cast<float>(coldest),
      .entropy_bound = static_cast<float>(generation.child("sampler_config").positive("entropy_bound", 0.1)),
      .settled_entropy = static_cast<float>(stopping.positive("confidence_threshold", 0.005))};
}

/// A signal lacks the embedding's scale, which comes to the same as a smaller epsilon in its norm.
Mlp conditioning_of(const Config& config, const Decoder& decoder) {
  const Weights module = decoder.stack()["self_conditioning"];
  const int width = decoder.shape().width;
  return Mlp::gated(config, module,
                    module["pre_norm"].rms_norm(width, decoder.epsilon() / static_cast<float>(width)));
}

class DiffusionGemma : public CanvasNetwork {
 public:
  DiffusionGemma(const Config& config, const Weights& weights, const Decoder& decoder, CacheLayout& cache)
      : CanvasNetwork(decoder.shape(), gemma4_vocabulary(config, decoder),
                      gemma4_blocks(config, decoder, cache, "experts"), profile_of(config)),
        conditioning_(conditioning_of(config, decoder)),
        canvas_norm_(weights.rms_norm(std::vector<float>(decoder.shape().width, 1), decoder.epsilon())) {
    const NetworkShape& sizes = decoder.shape();
    for (int index = 0; index < sizes.layers; ++index) {
      const auto scalar = [&](std::string_view role) {
        return weights[role]["layers"][index].values("layer_scalar", 1)[0];
      };
      scalars_.push_back({scalar(kDecoder), scalar(kEncoder)});
    }
    const Weights embedding = decoder.stack()["embed_tokens"];
    if (std::ranges::any_of(embedding.changes({sizes.vocabulary, sizes.width}), &LowRank::rank))
      config.reject("model_type", "names a family whose embedding no adapter can change");
    const SharedSource table = embedding.source(sizes.vocabulary, sizes.width);
    for (int first = 0; first < sizes.vocabulary; first += kSliceTokens) {
      const RowRun slice{first, std::min(kSliceTokens, sizes.vocabulary - first)};
      embedding_slices_.push_back(weights.load_transposed(selected_rows(table, {slice})));
    }
  }

  void forward(Step& step, const Tensor& hidden) const override {
    const Tensor canvases = hidden.slice_rows(0, step.tentative_rows());
    const Tensor known = hidden.slice_rows(canvases.rows, hidden.rows - canvases.rows);
    const auto scale = [&](const Tensor& rows, float factor) {
      if (rows.rows > 0) step.backend().elementwise({.input = rows, .scale = factor, .output = rows});
    };
    embed(step, hidden);
    if (canvases.rows > 0) condition(step, canvases);
    for (int index = 0; index < shape().layers; ++index) {
      block(index)(step, hidden);
      scale(canvases, scalars_[index].decoder);
      scale(known, scalars_[index].encoder);
      step.tap(index, hidden);
    }
  }

  /// Each row's expected embedding.
  void make_signal(Backend& backend, const Tensor& probabilities, const Tensor& signal) const override {
    Columns tokens(probabilities);
    for (const Matrix* slice : embedding_slices_) {
      backend.linear({.input = tokens.next(slice->inputs()),
                      .matrix = slice,
                      .output = signal,
                      .accumulate = slice != embedding_slices_[0]});
    }
  }

 private:
  struct Scalars {
    float decoder;
    float encoder;
  };

  /// Turns the rows' signals into their inputs.
  void condition(Step& step, const Tensor& canvases) const {
    const Arena::Scope scope(step.arena());
    const Tensor embedded = step.arena().take(step.rows(), canvases.cols, DType::f32);
    step.look_up(vocabulary().embedding, vocabulary().embedding_scale, embedded);
    const Tensor sum = embedded.slice_rows(0, canvases.rows);
    conditioning_(step, canvases, Destination::add_to(sum));
    step.backend().elementwise({.input = sum, .norm = canvas_norm_, .output = canvases});
  }

  Mlp conditioning_;
  Norm canvas_norm_;
  std::vector<Scalars> scalars_;
  std::vector<const Matrix*> embedding_slices_;
};

std::unique_ptr<Network> build(const Config& config, const Weights& weights, CacheLayout& cache) {
  if (config.json()["use_bidirectional_attention"] == Json("all"))
    config.reject("use_bidirectional_attention", "must not be 'all', as the encoder has to be causal");
  return std::make_unique<DiffusionGemma>(config, weights, Decoder(config, weights, kDecoder), cache);
}

void adapt(Checkpoint& checkpoint) {
  const bool sees = ProcessorConfig::is_attached(checkpoint.config());
  checkpoint.rename([&](const std::string& name) -> std::string {
    if (is_tower(name)) return sees ? name : "";
    if (name.ends_with(".experts.gate_up_proj") || name.ends_with(".experts.down_proj"))
      return name + ".weight";
    // The encoder's other tensors and the head are copies of the decoder's.
    return name.starts_with(kDecoder) || (name.starts_with(kEncoder) && name.ends_with(".layer_scalar"))
               ? name
               : "";
  });
}

Config complete(const Config& given) {
  return complete_gemma4(given.with_defaults(R"({"canvas_length": 256, "final_logit_softcapping": 30.0})")
                             .with("tie_word_embeddings", true)
                             .with("enable_moe_block", true)
                             .with("attention_k_eq_v", true)
                             .with("hidden_size_per_layer_input", 0));
}

/// Denoising feeds errors back into itself, so the embedding and the dense layers keep 8 bits, as in mlx-vlm.
std::optional<Quantisation> overrule(const MatrixRole& role, const Quantisation& chosen) {
  const bool narrow = role.routed || role.module.find(".self_conditioning.") != std::string_view::npos;
  return narrow ? chosen : Quantisation{.bits = 8};
}

}  // namespace

const Family kDiffusionGemma{build, adapt, complete, {.overrule = overrule}, &kDiffusionGemmaTowers};

}  // namespace treadle
