#pragma once

#include "models/decoder.h"
#include "treadle/diffusion.h"

namespace treadle {

/// How a checkpoint is meant to be denoised.
struct DiffusionProfile {
  enum class Kind : uint8_t {
    canvas,    ///< Blocks start as random tokens, and are read again causally once they are finished.
    aligned,   ///< Masked blocks at multiples of their length. The prompt is read in such blocks too.
    anchored,  ///< Masked blocks after a token that is drawn causally.
  };

  Kind kind = Kind::aligned;
  Diffusion defaults;  ///< With a value for just those settings that the family has.
  int longest_block = 0;
  int32_t mask_token = -1;
  float leniency = 0;  ///< Of the sampler confidence_threshold_bound.

  // Of a canvas:
  float first_temperature = 1;
  float last_temperature = 1;  ///< Reached one step after the last.
  float entropy_bound = 0;
  float settled_entropy = 0;  ///< Below this mean, a canvas that has stopped changing is finished.

  /// Reads what the masked families have in common, over their `defaults`.
  static DiffusionProfile of_masked(Kind kind, const Config& config, const Diffusion& defaults);
};

class DiffusionNetwork : public Transformer {
 public:
  DiffusionNetwork(const NetworkShape& shape, const Vocabulary& vocabulary, std::vector<Block> blocks,
                   DiffusionProfile profile)
      : Transformer(shape, vocabulary, std::move(blocks)), profile_(std::move(profile)) {}

  const DiffusionProfile& profile() const { return profile_; }

 private:
  DiffusionProfile profile_;
};

/// A step's wholly tentative spans are canvases. The embeddings given for their rows are signals, which tell
/// a step what the one before it thought: zeros at first.
class CanvasNetwork : public DiffusionNetwork {
 public:
  using DiffusionNetwork::DiffusionNetwork;

  /// Both tensors are float32, with a row for each of a canvas's.
  virtual void make_signal(Backend& backend, const Tensor& probabilities, const Tensor& signal) const = 0;
};

/// Null unless it is a diffusion model's.
const DiffusionProfile* diffusion_profile(const Network& network);

}  // namespace treadle
