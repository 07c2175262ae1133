#pragma once

#include <functional>

#include "models/speech/codec_loader.h"
#include "models/speech/codec_pass.h"

namespace treadle {

/// The layers of one direction of a codec. Each is added after the one before, from whose output and its own
/// tensors it takes its sizes. `snake` names the tensor of a Snake before the layer, or is empty.
class CodecChain {
 public:
  /// For an input of this rate and width, in passes of at most so many frames.
  CodecChain(int rate, int channels, int pass_frames)
      : rate_(rate), channels_(channels), pass_frames_(pass_frames), frame_values_(rate * channels) {}

  void add_convolution(const CodecLoader& loader, const std::string& name, const std::string& snake);
  /// Its kernel covers `strides` of its strides.
  void add_downsampling(const CodecLoader& loader, const std::string& name, const std::string& snake,
                        int strides);
  /// A transposed convolution, which spreads each row over several.
  void add_upsampling(const CodecLoader& loader, const std::string& name, const std::string& snake);
  void add_residual_units(const CodecLoader& loader, const std::string& block);
  void add_convnext(const CodecLoader& loader, const std::string& name);
  void add_transformer(const CodecLoader& loader, const std::string& name, int window);

  /// Of the output so far.
  int rate() const { return rate_; }
  int channels() const { return channels_; }
  size_t state_bytes() const { return state_bytes_; }
  size_t scratch_bytes() const;

  CodecPass begin(Backend& backend, Arena& arena, std::span<const Codec::Frames> streams) const {
    return {backend, arena, streams, rates_, frame_values_};
  }
  /// Turns the pass's signal into the output.
  Tensor run(const CodecPass& pass) const;

 private:
  int taps_of(const CodecWeights& weights, const std::string& name) const;
  Filter load_filter(const CodecLoader& loader, const std::string& name, const std::string& snake,
                     Filter filter, int phases = 0);
  void add_filter(const Filter& filter, const Filter& mix = {}, int phases = 1);
  void add_attention(const CodecLoader& loader, const std::string& layer, RingAttentionOp attention,
                     float epsilon);
  void add_feed_forward(const CodecLoader& loader, const std::string& layer, float epsilon);
  size_t reserve_state(size_t bytes);
  /// Notes what the tensor `name` makes a layer need for each frame, and checks that this is within reason.
  void reserve_scratch(const CodecWeights& weights, const std::string& name, int64_t rows, int64_t cols);

  int rate_;
  int channels_;
  int pass_frames_;
  int frame_values_;    ///< The most that a tensor has for each frame.
  int widest_row_ = 0;  ///< That a matrix is multiplied by.
  size_t state_bytes_ = 0;
  CodecPass::Rates rates_ = {{1, false}};
  std::vector<std::function<void(const CodecPass&)>> layers_;
};

}  // namespace treadle
