#pragma once

#include <span>
#include <vector>

namespace treadle {

/// The settings of transformers' Gemma4AudioFeatureExtractor, with its defaults.
struct MelSettings {
  int rate = 16000;
  int bins = 128;
  int frame_length = 320;  ///< In samples, as are the next two.
  int hop_length = 160;
  int fft_length = 512;  ///< A power of two, and no less than a frame.
  double min_frequency = 0;
  double max_frequency = 8000;
  double preemphasis = 0;
  bool htk_preemphasis = true;  ///< A frame's first sample stands in for the one before it.
  double input_scale = 1;
  double floor = 1e-3;        ///< Added before the logarithm.
  std::vector<float> mean;    ///< Empty, or one for each bin, to subtract afterwards.
  std::vector<float> stddev;  ///< Likewise, to divide by.
};

/// Logarithms of magnitudes in triangular bins on HTK's mel scale, from frames under a periodic Hann window.
/// The first frame is centred on the first sample, and the last one ends before the sound does.
class LogMel {
 public:
  explicit LogMel(MelSettings settings);

  const MelSettings& settings() const { return settings_; }
  /// As many as transformers marks valid; it pads them with frames of zeros.
  int frames(size_t samples) const;
  /// Returns [frames, bins].
  std::vector<float> operator()(std::span<const float> samples) const;

 private:
  struct Triangle {
    int first = 0;  // The frequency that the first weight belongs to.
    std::vector<double> weights;
  };

  MelSettings settings_;
  std::vector<float> window_;
  std::vector<Triangle> triangles_;
};

}  // namespace treadle
