#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "backend/readback.h"
#include "checkpoint/config.h"

namespace treadle {

class CodecWeights;

/// Opens the codec.pth or codec.safetensors of a model folder, reading only its list of tensors. The sizes
/// come from their shapes; what those cannot tell is as published, unless the model's `codec_config` says
/// otherwise.
std::shared_ptr<const CodecWeights> open_codec(const std::string& folder, const Config& model);
/// Random weights of the published shape, for benchmarks.
std::shared_ptr<const CodecWeights> random_codec();

struct CodecShape {
  int sample_rate = 0;
  int frame_samples = 0;
  std::vector<int> codebook_sizes;  ///< One for each code of a frame.
};

/// Fish Audio's causal DAC, which turns frames of codes into mono sound and back.
///
/// A stream in either direction owns a state of fixed size in the back end's memory, which holds arbitrary
/// bits while the stream has no past. Its results depend neither on how it is cut into calls nor on the other
/// streams, as far as the back end promises that of rows. Calls only queue work. They may not come inside
/// `Backend::replay`, and one that throws leaves its streams' states undefined.
class Codec {
 public:
  /// A stream's next frames.
  struct Frames {
    void* state = nullptr;  ///< `decoder_state_bytes()`
    int past = 0;           ///< The frames that it has decoded so far.
    int count = 0;          ///< At least one.
    /// [frame][codebook]. A code beyond its codebook stands for the nearest one within it.
    const int32_t* codes = nullptr;
    bool codes_on_host =
        false;  ///< Otherwise they are read from the back end's memory, in order with its ops.
  };

  /// On a PlanningBackend this checks every tensor and counts the memory without reading a matrix.
  Codec(const CodecWeights& weights, Backend& backend);
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  ~Codec();

  const CodecShape& shape() const;
  size_t parameters() const;
  size_t decoder_state_bytes() const;
  size_t encoder_state_bytes() const;
  /// The most that calls will allocate, the kernels' own scratch included, however many frames they bring.
  size_t scratch_bytes() const;
  /// The frames that one pass through the weights takes. Longer calls make several.
  int frames_per_pass() const;

  /// Gives `frame_samples` samples from -1 to 1 for each frame, one stream after another. No stream may come
  /// twice.
  Pending<float> decode(std::span<const Frames> streams);

  /// Gives the [frame][codebook] codes of a clip's next samples, which are in host memory. `past` counts the
  /// frames so far. Only the last piece may end within a frame, and is filled up with silence. A caller that
  /// wants other work to go on meanwhile brings `frames_per_pass()` at a time.
  Pending<int32_t> encode(void* state, int past, std::span<const float> samples);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace treadle
