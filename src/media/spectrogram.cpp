#include "media/spectrogram.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>

#include "core/error.h"

namespace treadle {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

double to_mel(double hertz) {
  return 2595 * std::log10(1 + hertz / 700);
}
double to_hertz(double mel) {
  return 700 * (std::pow(10, mel / 2595) - 1);
}

/// A radix-2 Fourier transform, with its buffers.
class Fourier {
 public:
  explicit Fourier(size_t length)
      : roots_(length / 2), places_(length), values_(length), magnitudes_(length / 2 + 1) {
    for (size_t i = 0; i < roots_.size(); ++i) {
      roots_[i] = std::polar(1.0, -kTurn * static_cast<double>(i) / static_cast<double>(length));
    }
    for (size_t i = 1; i < length; ++i) places_[i] = places_[i / 2] / 2 + i % 2 * (length / 2);
  }

  /// From zero to half the rate, of a frame that is padded with zeros.
  std::span<const double> magnitudes(std::span<const float> frame) {
    const size_t length = values_.size();
    for (size_t i = 0; i < length; ++i) values_[places_[i]] = i < frame.size() ? frame[i] : 0;
    for (size_t half = 1, step = length / 2; half < length; half *= 2, step /= 2) {
      for (size_t start = 0; start < length; start += 2 * half) {
        for (size_t i = 0; i < half; ++i) {
          const std::complex<double> odd = values_[start + half + i] * roots_[i * step];
          values_[start + half + i] = values_[start + i] - odd;
          values_[start + i] += odd;
        }
      }
    }
    for (size_t i = 0; i < magnitudes_.size(); ++i) magnitudes_[i] = std::sqrt(std::norm(values_[i]));
    return magnitudes_;
  }

 private:
  std::vector<std::complex<double>> roots_;
  std::vector<size_t> places_;  // Each index with its bits reversed.
  std::vector<std::complex<double>> values_;
  std::vector<double> magnitudes_;
};

void check(const MelSettings& s) {
  if (s.rate < 1 || s.bins < 1 || s.frame_length < 2 || s.hop_length < 1) {
    fail("a spectrogram cannot have {} bins, frames of {} samples and hops of {} at {} Hz", s.bins,
         s.frame_length, s.hop_length, s.rate);
  }
  if (s.fft_length < s.frame_length || !std::has_single_bit(static_cast<unsigned>(s.fft_length))) {
    fail("a spectrogram's FFT length is {}, but must be a power of two from {} up", s.fft_length,
         s.frame_length);
  }
  if (s.min_frequency < 0 || s.max_frequency <= s.min_frequency) {
    fail("a spectrogram cannot run from {} to {} Hz", s.min_frequency, s.max_frequency);
  }
  for (const size_t count : {s.mean.size(), s.stddev.size()}) {
    if (count != 0 && count != static_cast<size_t>(s.bins)) {
      fail("a spectrogram of {} bins has {} means or deviations", s.bins, count);
    }
  }
}

/// Fills a frame from one sample more than it holds.
void emphasise(const float* samples, const MelSettings& settings, std::span<float> frame) {
  const auto factor = static_cast<float>(settings.preemphasis);
  if (factor <= 0) {
    std::copy_n(samples, frame.size(), frame.begin());
  } else if (settings.htk_preemphasis) {
    frame[0] = samples[0] * static_cast<float>(1 - settings.preemphasis);
    for (size_t i = 1; i < frame.size(); ++i) frame[i] = samples[i] - factor * samples[i - 1];
  } else {
    for (size_t i = 0; i < frame.size(); ++i) frame[i] = samples[i + 1] - factor * samples[i];
  }
}

}  // namespace

LogMel::LogMel(MelSettings settings) : settings_(std::move(settings)) {
  check(settings_);
  for (int i = 0; i < settings_.frame_length; ++i) {
    window_.push_back(static_cast<float>(0.5 - 0.5 * std::cos(kTurn * i / settings_.frame_length)));
  }
  const double lowest = to_mel(settings_.min_frequency);
  const double spacing = (to_mel(settings_.max_frequency) - lowest) / (settings_.bins + 1);
  for (int bin = 0; bin < settings_.bins; ++bin) {
    const double left = to_hertz(lowest + bin * spacing);
    const double peak = to_hertz(lowest + (bin + 1) * spacing);
    const double right = to_hertz(lowest + (bin + 2) * spacing);
    Triangle& triangle = triangles_.emplace_back();
    for (int i = 0; i <= settings_.fft_length / 2; ++i) {
      const double hertz = static_cast<double>(i) * settings_.rate / settings_.fft_length;
      const double weight = std::min((hertz - left) / (peak - left), (right - hertz) / (right - peak));
      if (weight <= 0) continue;
      if (triangle.weights.empty()) triangle.first = i;
      triangle.weights.push_back(weight);
    }
  }
}

int LogMel::frames(size_t samples) const {
  const size_t padded = samples + settings_.frame_length / 2;
  const size_t needed = settings_.frame_length + 1;
  return padded < needed ? 0 : static_cast<int>((padded - needed) / settings_.hop_length + 1);
}

std::vector<float> LogMel::operator()(std::span<const float> samples) const {
  std::vector<float> padded(settings_.frame_length / 2);
  for (const float sample : samples) padded.push_back(sample * static_cast<float>(settings_.input_scale));

  Fourier fourier(settings_.fft_length);
  std::vector<float> frame(settings_.frame_length);
  std::vector<float> features;
  const size_t count = frames(samples.size());
  features.reserve(count * settings_.bins);
  for (size_t index = 0; index < count; ++index) {
    emphasise(&padded[index * settings_.hop_length], settings_, frame);
    for (size_t i = 0; i < frame.size(); ++i) frame[i] *= window_[i];
    const std::span<const double> magnitudes = fourier.magnitudes(frame);
    for (int bin = 0; bin < settings_.bins; ++bin) {
      const Triangle& triangle = triangles_[bin];
      double value = std::log(std::inner_product(triangle.weights.begin(), triangle.weights.end(),
                                                 magnitudes.begin() + triangle.first, settings_.floor));
      if (!settings_.mean.empty()) value -= settings_.mean[bin];
      if (!settings_.stddev.empty()) value /= settings_.stddev[bin];
      features.push_back(static_cast<float>(value));
    }
  }
  return features;
}

}  // namespace treadle
