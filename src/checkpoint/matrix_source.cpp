#include "checkpoint/matrix_source.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <utility>

#include "core/philox.h"

namespace treadle {
namespace {

class ConvertedSource : public MatrixSource {
 public:
  ConvertedSource(SharedSource source, const WeightFormat& format)
      : MatrixSource(source->rows(), source->cols(), format), source_(std::move(source)) {}

 private:
  void fill(int first_row, RowBlock& block) const override {
    RowBlock stored;
    source_->read(first_row, block.rows, stored);
    std::vector<float> weights(cols());
    for (int row = 0; row < block.rows; ++row) {
      stored.decode_row(row, weights.data());
      block.encode_row(row, weights.data());
    }
  }

  SharedSource source_;
};

class RescaledSource : public MatrixSource {
 public:
  RescaledSource(SharedSource source, const WeightFormat& format)
      : MatrixSource(source->rows(), source->cols(), format), source_(std::move(source)) {}

 private:
  void fill(int first_row, RowBlock& block) const override {
    RowBlock stored;
    source_->read(first_row, block.rows, stored);
    block.values.swap(stored.values);
    if (format().scale != WeightFormat::Scale::in_dtype) return block.scales.swap(stored.scales);
    std::vector<float> floats(block.scales.size() / size_of(format().dtype));
    for (const auto array : {&RowBlock::scales, &RowBlock::biases}) {
      to_floats(stored.format.dtype, (stored.*array).data(), floats.size(), floats.data());
      from_floats(format().dtype, floats.data(), floats.size(), (block.*array).data());
    }
  }

  SharedSource source_;
};

class TransposedSource : public MatrixSource {
 public:
  explicit TransposedSource(SharedSource source)
      : MatrixSource(source->cols(), source->rows(), source->format()), source_(std::move(source)) {}

 private:
  void fill(int first_row, RowBlock& block) const override {
    std::call_once(loaded_, [this] { source_->read(0, source_->rows(), stored_); });
    if (format().dtype == DType::f32) return gather<4>(first_row, block);
    gather<2>(first_row, block);
  }

  template <size_t kSize>
  void gather(size_t first_row, RowBlock& block) const {
    const auto width = static_cast<size_t>(cols());
    for (size_t col = 0; col < width; ++col) {
      const uint8_t* from = &stored_.values[(col * rows() + first_row) * kSize];
      for (size_t row = 0; row < static_cast<size_t>(block.rows); ++row) {
        std::memcpy(&block.values[(row * width + col) * kSize], from + row * kSize, kSize);
      }
    }
  }

  SharedSource source_;
  mutable std::once_flag loaded_;
  mutable RowBlock stored_;
};

void copy_rows(const RowBlock& from, int first, int count, RowBlock& to, int place) {
  for (const auto array : {&RowBlock::values, &RowBlock::scales, &RowBlock::biases}) {
    const size_t row_bytes = (from.*array).size() / from.rows;
    std::copy_n((from.*array).data() + first * row_bytes, count * row_bytes,
                (to.*array).data() + place * row_bytes);
  }
}

class SelectedSource : public MatrixSource {
 public:
  SelectedSource(SharedSource source, std::vector<int> rows)
      : MatrixSource(static_cast<int>(rows.size()), source->cols(), source->format()),
        source_(std::move(source)),
        stored_rows_(std::move(rows)) {}

 private:
  void fill(int first_row, RowBlock& block) const override {
    const int* wanted = stored_rows_.data() + first_row;
    // Reading past one unwanted row costs less than another read.
    const auto is_near = [](int row, int next) { return next == row + 1 || next == row + 2; };
    RowBlock stored;
    for (int start = 0, end = 1; start < block.rows; start = end++) {
      while (end < block.rows && is_near(wanted[end - 1], wanted[end])) ++end;
      source_->read(wanted[start], wanted[end - 1] - wanted[start] + 1, stored);
      for (int row = start; row < end; ++row) copy_rows(stored, wanted[row] - wanted[start], 1, block, row);
    }
  }

  SharedSource source_;
  std::vector<int> stored_rows_;
};

class StackedSource : public MatrixSource {
 public:
  /// `ends` has the row after each source's last.
  StackedSource(std::vector<SharedSource> sources, std::vector<int> ends)
      : MatrixSource(ends.back(), sources[0]->cols(), sources[0]->format()),
        sources_(std::move(sources)),
        ends_(std::move(ends)) {}

 private:
  void fill(int first_row, RowBlock& block) const override {
    RowBlock stored;
    for (int done = 0; done < block.rows; done += stored.rows) {
      const auto end = std::ranges::upper_bound(ends_, first_row + done);
      const MatrixSource& source = *sources_[end - ends_.begin()];
      const int left = *end - (first_row + done);
      source.read(source.rows() - left, std::min(block.rows - done, left), stored);
      copy_rows(stored, 0, stored.rows, block, done);
    }
  }

  std::vector<SharedSource> sources_;
  std::vector<int> ends_;
};

/// Xorshift64*: a benchmark draws billions of weights, so speed matters more than quality.
class FastRandom {
 public:
  explicit FastRandom(uint64_t seed) : state_(seed | 1) {}

  uint64_t next() {
    state_ ^= state_ >> 12;
    state_ ^= state_ << 25;
    state_ ^= state_ >> 27;
    return state_ * 0x2545F4914F6CDD1DULL;
  }

  void fill(void* target, size_t bytes) {
    for (size_t done = 0; done < bytes; done += 8) {
      const uint64_t word = next();
      if (bytes - done >= 8) {
        std::memcpy(static_cast<char*>(target) + done, &word, 8);
      } else {
        std::memcpy(static_cast<char*>(target) + done, &word, bytes - done);
      }
    }
  }

 private:
  uint64_t state_;
};

class RandomSource : public MatrixSource {
 public:
  RandomSource(int rows, int cols, const WeightFormat& format, float deviation, uint64_t seed)
      : MatrixSource(rows, cols, format), half_range_(deviation * std::sqrt(3.0F)), seed_(seed) {}

 private:
  void fill(int first_row, RowBlock& block) const override {
    const WeightFormat& format = block.format;
    const int count = format.is_dense() ? cols() : cols() / format.group_size;
    std::vector<int16_t> draws(count);
    std::vector<float> values(count);
    for (int row = 0; row < block.rows; ++row) {
      FastRandom random(philox(seed_, first_row + row, 0));
      random.fill(draws.data(), draws.size() * sizeof draws[0]);
      const float unit = half_range_ / 32768;
#pragma omp simd
      for (int i = 0; i < count; ++i) values[i] = static_cast<float>(draws[i]) * unit;
      if (format.is_dense()) {
        block.encode_row(row, values.data());
        continue;
      }
      if (format.kind != WeightFormat::Kind::affine) {
        fill_float_codes(block, row, values, random);
        continue;
      }
      // Uniform codes on a grid from -edge to edge, where edges differ in size and sign as real ones do.
      random.fill(&block.values[row * format.value_bytes(cols())], format.value_bytes(cols()));
      for (float& edge : values) edge = edge / 2 + std::copysign(0.75F * half_range_, edge);
      from_floats(format.dtype, values.data(), count, &block.biases[row * format.scale_bytes(cols())]);
      for (float& edge : values) edge *= -2.0F / static_cast<float>((1 << format.bits) - 1);
      from_floats(format.dtype, values.data(), count, &block.scales[row * format.scale_bytes(cols())]);
    }
  }

  void fill_float_codes(RowBlock& block, int row, std::vector<float>& draws, FastRandom& random) const {
    const WeightFormat& format = block.format;
    const bool fp8 = format.kind == WeightFormat::Kind::fp8;
    const std::span codes(&block.values[row * format.value_bytes(cols())], format.value_bytes(cols()));
    random.fill(codes.data(), codes.size());
    if (fp8) {
      for (uint8_t& code : codes) code -= (code & 0x7F) == 0x7F ? 1 : 0;  // That one is NaN.
    }
    const float typical_code = fp8 ? 100 : 2.9F;
    for (float& scale : draws) scale = (half_range_ + scale / 2) / std::sqrt(3.0F) / typical_code;
    uint8_t* scales = &block.scales[row * format.scale_bytes(cols())];
    if (format.scale == WeightFormat::Scale::in_dtype)
      return from_floats(format.dtype, draws.data(), draws.size(), scales);
    for (size_t i = 0; i < draws.size(); ++i) {
      const uint32_t bits = bits_of(draws[i]);
      const int e4m3 = draws[i] < 0x1p-6F ? static_cast<int>(draws[i] * 512) + 1
                                          : static_cast<int>(bits >> 20) - (120 << 3);
      scales[i] = static_cast<uint8_t>(format.scale == WeightFormat::Scale::e8m0 ? (bits + (1U << 22)) >> 23
                                                                                 : std::min(e4m3, 0x7E));
    }
  }

  float half_range_;
  uint64_t seed_;
};

}  // namespace

SharedSource converted(SharedSource source, const WeightFormat& format) {
  if (source->format() == format) return source;
  return std::make_shared<ConvertedSource>(std::move(source), format);
}

SharedSource with_scale_type(SharedSource source, DType dtype) {
  WeightFormat format = source->format();
  if (std::exchange(format.dtype, dtype) == dtype) return source;
  return std::make_shared<RescaledSource>(std::move(source), format);
}

SharedSource transposed(SharedSource source) {
  return std::make_shared<TransposedSource>(std::move(source));
}

SharedSource selected_rows(SharedSource source, const std::vector<RowRun>& runs) {
  std::vector<int> rows;
  for (const auto [first, count] : runs) {
    for (int row = first; row < first + count; ++row) rows.push_back(row);
  }
  return std::make_shared<SelectedSource>(std::move(source), std::move(rows));
}

SharedSource stacked(std::vector<SharedSource> sources) {
  std::vector<int> ends;
  ends.reserve(sources.size());
  for (int rows = 0; const SharedSource& source : sources) ends.push_back(rows += source->rows());
  return std::make_shared<StackedSource>(std::move(sources), std::move(ends));
}

SharedSource random_matrix(int rows, int cols, const WeightFormat& format, float deviation, uint64_t seed) {
  return std::make_shared<RandomSource>(rows, cols, format, deviation, seed);
}

}  // namespace treadle
