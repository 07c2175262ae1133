// A separable filter in fixed point, with Pillow's weights, rounding and order of passes.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "core/error.h"
#include "media/image.h"

namespace treadle {
namespace {

constexpr int kFractionBits = 22;
/// The bytes that are summed side by side, in registers or close to them: a whole number of pixels.
constexpr int kStripPixels = 32;
constexpr int kStripBytes = kStripPixels * Image::kChannels;

double radius(ResizeFilter filter) {
  return filter == ResizeFilter::bilinear ? 1 : filter == ResizeFilter::bicubic ? 2 : 3;
}

double sinc(double x) {
  return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi);
}

double kernel(ResizeFilter filter, double distance) {
  const double x = std::abs(distance);
  if (x >= radius(filter)) return 0;
  if (filter == ResizeFilter::bilinear) return 1 - x;
  if (filter == ResizeFilter::lanczos) return sinc(x) * sinc(x / 3);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
}

/// The neighbouring rows or columns that make one of the result's.
struct Taps {
  int first = 0;
  std::vector<int32_t> weights;
};

std::vector<Taps> plan_axis(int from, int to, ResizeFilter filter) {
  const double scale = static_cast<double>(from) / to;
  const double stretch = std::max(scale, 1.0);  // Shrinking widens the kernel, which prevents aliasing.
  const double reach = radius(filter) * stretch;
  std::vector<Taps> plan(to);
  std::vector<double> exact;
  for (int i = 0; i < to; ++i) {
    const double centre = (i + 0.5) * scale;
    const int first = std::max(static_cast<int>(std::floor(centre - reach + 0.5)), 0);
    const int end = std::min(static_cast<int>(std::floor(centre + reach + 0.5)), from);
    exact.clear();
    double total = 0;
    for (int at = first; at < end; ++at)
      total += exact.emplace_back(kernel(filter, (at - centre + 0.5) * (1 / stretch)));
    plan[i].first = first;
    plan[i].weights.reserve(exact.size());
    for (const double weight : exact) {
      plan[i].weights.push_back(static_cast<int32_t>(std::lround(weight / total * (1 << kFractionBits))));
    }
  }
  return plan;
}

/// Writes the weighted sum of rows that lie `stride` apart, for `count` bytes up to a strip's.
[[gnu::always_inline]] inline void blend_portable(const uint8_t* rows, size_t stride, const Taps& taps,
                                                  int count, uint8_t* target) {
  int32_t sums[kStripBytes];
  std::fill_n(sums, kStripBytes, 1 << (kFractionBits - 1));
  const uint8_t* row = rows + taps.first * stride;
  for (const int32_t weight : taps.weights) {
#pragma omp simd
    for (int i = 0; i < count; ++i) sums[i] += weight * row[i];
    row += stride;
  }
#pragma omp simd
  for (int i = 0; i < count; ++i) {
    const int32_t level = sums[i] >> kFractionBits;
    target[i] = level < 0 ? 0 : level > 255 ? 255 : level;
  }
}

#ifdef __x86_64__
// The baseline instruction set has no multiplication of 32-bit lanes.
[[gnu::target("avx2")]] void blend_avx2(const uint8_t* rows, size_t stride, const Taps& taps,
                                        uint8_t* target) {
  blend_portable(rows, stride, taps, kStripBytes, target);
}
#endif

void blend(const uint8_t* rows, size_t stride, const Taps& taps, int count, uint8_t* target) {
#ifdef __x86_64__
  if (count == kStripBytes && __builtin_cpu_supports("avx2")) return blend_avx2(rows, stride, taps, target);
#endif
  blend_portable(rows, stride, taps, count, target);
}

Image resize_height(const Image& source, int height, ResizeFilter filter) {
  const std::vector<Taps> plan = plan_axis(source.height, height, filter);
  Image image = Image::black(source.width, height);
  const size_t stride = source.row_bytes();
  for (int y = 0; y < height; ++y) {
    for (size_t at = 0; at < stride; at += kStripBytes) {
      const auto count = static_cast<int>(std::min<size_t>(kStripBytes, stride - at));
      blend(source.row(0) + at, stride, plan[y], count, image.row(y) + at);
    }
  }
  return image;
}

/// Transposes a strip of rows at a time, so that columns can be blended as rows are.
Image resize_width(const Image& source, int width, ResizeFilter filter) {
  constexpr int kPixel = Image::kChannels;
  const std::vector<Taps> plan = plan_axis(source.width, width, filter);
  Image image = Image::black(width, source.height);
  std::vector<uint8_t> columns(size_t{kStripBytes} * source.width);
  const auto copy_pixels = [](const uint8_t* from, size_t from_step, uint8_t* to, size_t to_step, int count) {
    for (int i = 0; i < count; ++i) std::memcpy(to + i * to_step, from + i * from_step, kPixel);
  };
  for (int top = 0; top < source.height; top += kStripPixels) {
    const int rows = std::min(kStripPixels, source.height - top);
    for (size_t x = 0; x < static_cast<size_t>(source.width); ++x) {
      copy_pixels(source.row(top) + x * kPixel, source.row_bytes(), &columns[x * kStripBytes], kPixel, rows);
    }
    for (int x = 0; x < width; ++x) {
      uint8_t column[kStripBytes];
      blend(columns.data(), kStripBytes, plan[x], kStripBytes, column);
      copy_pixels(column, kPixel, image.row(top) + x * kPixel, image.row_bytes(), rows);
    }
  }
  return image;
}

}  // namespace

Image resize(const Image& image, int width, int height, ResizeFilter filter) {
  if (width < 1 || height < 1) fail("an image cannot be resized to {}x{}", width, height);
  if (width == image.width) return height == image.height ? image : resize_height(image, height, filter);
  if (height == image.height) return resize_width(image, width, filter);
  // The order shows in the result, which is rounded and clipped between the passes.
  const int lost_rows = image.height - height;
  if (lost_rows > 0 && lost_rows > 2 * (image.width - width)) {
    return resize_width(resize_height(image, height, filter), width, filter);
  }
  return resize_height(resize_width(image, width, filter), height, filter);
}

}  // namespace treadle
