#include "checkpoint/foreign_matrix.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>

#include "core/arithmetic.h"
#include "core/error.h"

namespace treadle {
namespace {

using Method = ForeignScheme::Method;

/// A module's tensors, and the size that the model expects of it.
struct Module {
  const Checkpoint& checkpoint;
  const ForeignScheme& scheme;
  const std::string& name;
  bool stacked;
  int experts;
  int rows;  ///< Of one expert.
  int cols;

  bool has(std::string_view part) const { return checkpoint.has(fmt::format("{}.{}", name, part)); }
  const StoredTensor& find(std::string_view part) const {
    return checkpoint.find(fmt::format("{}.{}", name, part));
  }
  /// `shape` is that of one expert's share.
  const StoredTensor& find(std::string_view part, std::string_view type, Shape shape) const {
    if (stacked) shape.insert(shape.begin(), experts);
    const StoredTensor& tensor = find(part);
    if (tensor.type == type && tensor.shape == shape) return tensor;
    tensor.reject(fmt::format("is {} {}, but config.json implies {} {}", tensor.type, to_string(tensor.shape),
                              type, to_string(shape)));
  }
};

/// How a matrix is cut into blocks that share a scale. The last ones may be cut short.
struct Grid {
  int block_rows;
  int block_cols;
  int rows;
  int cols;

  Grid(const ForeignScheme::Block& block, const Module& module)
      : block_rows(block.rows == 0 ? module.rows : block.rows),
        block_cols(block.cols == 0 ? module.cols : block.cols),
        rows(divide_up(module.rows, block_rows)),
        cols(divide_up(module.cols, block_cols)) {}
};

/// The largest group that lies within one block.
int group_size_for(const Module& module, const Grid& grid, int smallest, int largest) {
  for (int size = largest; size >= smallest; size /= 2) {
    if (module.cols % size == 0 && (grid.cols == 1 || grid.block_cols % size == 0)) return size;
  }
  module.find("scales").reject(
      fmt::format("has a scale for every {} of {} columns; both must be multiples of {}", grid.block_cols,
                  module.cols, smallest));
}

void check_column_order(const Module& module, const Grid& grid) {
  if (!module.has("g_idx")) return;
  const StoredTensor& stored = module.find("g_idx", "I32", {module.cols});
  std::vector<int32_t> groups(stored.bytes / sizeof(int32_t));
  stored.read(0, groups.data(), stored.bytes);
  for (size_t index = 0; index < groups.size(); ++index) {
    const bool unset = groups[index] == -1;
    if (!unset && groups[index] != static_cast<int>(index % module.cols) / grid.block_cols)
      stored.reject("reorders the columns (desc_act), which is not supported; use a checkpoint without that");
  }
}

void check_scale_type(const StoredTensor& scales) {
  if (!scales.float_type() && scales.type != "F8_E4M3" && scales.type != "F8_E8M0" && scales.type != "U8")
    scales.reject(fmt::format("has the type {}, which scales cannot have", scales.type));
}

std::vector<float> read_scales(const StoredTensor& scales, size_t first, size_t count) {
  const std::optional<DType> type = scales.float_type();
  const size_t size = type ? size_of(*type) : 1;
  std::vector<uint8_t> raw(count * size);
  scales.read(first * size, raw.data(), raw.size());
  std::vector<float> values(count);
  if (type) {
    to_floats(*type, raw.data(), count, values.data());
  } else {
    std::ranges::transform(raw, values.begin(), scales.type == "F8_E4M3" ? e4m3_to_float : e8m0_to_float);
  }
  return values;
}

std::vector<uint32_t> read_words(const StoredTensor& tensor, size_t first, size_t count) {
  std::vector<uint32_t> words(count);
  tensor.read(first * sizeof(uint32_t), words.data(), count * sizeof(uint32_t));
  return words;
}

int code_in(uint32_t word, int index, int bits) {
  return static_cast<int>(word >> (index * bits)) & ((1 << bits) - 1);
}

/// With 16-bit scales, scale * code + bias is exactly scale * (code - zero) in float32.
void set_group(RowBlock& block, size_t index, float scale, int zero) {
  std::memcpy(&block.scales[index * sizeof scale], &scale, sizeof scale);
  const float bias = -scale * static_cast<float>(zero);
  if (!block.biases.empty()) std::memcpy(&block.biases[index * sizeof bias], &bias, sizeof bias);
}

/// FP8 and compressed-tensors, whose codes lie just as a RowBlock wants them.
class RowMajorSource : public MatrixSource {
 public:
  struct Parts {
    StoredTensor codes;
    StoredTensor scales;
    std::optional<StoredTensor> zeros;  ///< Packed down the rows. Without them, the middle code is zero.
    std::vector<float> divisors;        ///< For each expert's scales.
  };

  RowMajorSource(const Module& module, const WeightFormat& format, const Grid& grid, Parts parts)
      : MatrixSource(module.experts * module.rows, module.cols, format),
        expert_rows_(module.rows),
        grid_(grid),
        parts_(std::move(parts)) {}

 private:
  /// The row that serves `row` in an array which has one for every `step` rows of each expert.
  size_t coarse_row(int row, int step) const {
    return static_cast<size_t>(row / expert_rows_) * divide_up(expert_rows_, step) +
           row % expert_rows_ / step;
  }

  void fill(int first_row, RowBlock& block) const override {
    parts_.codes.read(first_row * format().value_bytes(cols()), block.values.data(), block.values.size());
    const auto offset = [&](int row, int step) {
      return (coarse_row(first_row + row, step) - coarse_row(first_row, step)) * grid_.cols;
    };
    const auto fetch = [&](auto reader, const StoredTensor& tensor, int step) {
      return reader(tensor, coarse_row(first_row, step) * grid_.cols,
                    offset(block.rows - 1, step) + grid_.cols);
    };
    const int bits = format().bits;
    const int per_word = 32 / bits;
    const std::vector<float> scales = fetch(read_scales, parts_.scales, grid_.block_rows);
    const auto zeros = parts_.zeros ? fetch(read_words, *parts_.zeros, per_word) : std::vector<uint32_t>();

    const int groups = cols() / format().group_size;
    size_t index = 0;
    for (int row = 0; row < block.rows; ++row) {
      const float* row_scales = &scales[offset(row, grid_.block_rows)];
      const size_t first_zero = offset(row, per_word);
      const float divisor = parts_.divisors[(first_row + row) / expert_rows_];
      const int place = (first_row + row) % expert_rows_ % per_word;
      for (int group = 0; group < groups; ++group) {
        const int col = group * format().group_size / grid_.block_cols;
        const int zero = zeros.empty() ? 1 << (bits - 1) : code_in(zeros[first_zero + col], place, bits);
        set_group(block, index++, row_scales[col] / divisor, zero);
      }
    }
  }

  int expert_rows_;
  Grid grid_;
  Parts parts_;
};

/// Where AWQ keeps each of eight neighbouring rows in a word.
constexpr int kAwqNibble[] = {0, 4, 1, 5, 2, 6, 3, 7};

void transpose_nibbles(std::array<uint32_t, 8>& words) {
  constexpr std::pair<int, uint32_t> kStages[] = {{4, 0x0000FFFF}, {2, 0x00FF00FF}, {1, 0x0F0F0F0F}};
#pragma GCC unroll 3
  for (const auto& [distance, mask] : kStages) {
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      if ((i & distance) != 0) continue;
      const uint32_t change = ((words[i] >> (4 * distance)) ^ words[i + distance]) & mask;
      words[i] ^= change << (4 * distance);
      words[i + distance] ^= change;
    }
  }
}

/// AWQ and GPTQ, which store a matrix by columns. Any slice of rows touches all of it, so the packed tensors
/// are fetched by the first read and let go after the last.
class ColumnMajorSource : public MatrixSource {
 public:
  ColumnMajorSource(const Module& module, const WeightFormat& format, const Grid& grid)
      : MatrixSource(module.rows, module.cols, format),
        is_awq_(module.scheme.method == Method::awq),
        zeros_less_one_(module.scheme.zeros_less_one),
        block_cols_(grid.block_cols),
        per_word_(32 / format.bits),
        zero_words_(divide_up(rows(), per_word_)),
        codes_(module.find("weight", "I32",
                           is_awq_ ? Shape{cols(), zero_words_} : Shape{cols() / per_word_, rows()})),
        zeros_(module.find("zeros", "I32", {grid.cols, zero_words_})),
        scales_(module.find("scales", module.find("scales").type, {grid.cols, rows()})) {}

 private:
  struct Contents {
    std::vector<uint32_t> codes;
    std::vector<uint32_t> zeros;
    std::vector<float> scales;
  };

  std::shared_ptr<const Contents> fetch(int count) const {
    const std::lock_guard lock(mutex_);
    if (!held_) {
      Contents contents{read_words(codes_, 0, codes_.bytes / 4), read_words(zeros_, 0, zeros_.bytes / 4),
                        read_scales(scales_, 0, scales_.shape[0] * rows())};
      // One addition for the whole word, since a stored zero point of 0 has borrowed from its neighbour.
      const uint32_t ones = zeros_less_one_ ? UINT32_MAX / ((1U << format().bits) - 1) : 0;
      for (uint32_t& word : contents.zeros) word += ones;
      held_ = std::make_shared<const Contents>(std::move(contents));
      unread_rows_ = rows();
    }
    unread_rows_ -= count;
    return unread_rows_ > 0 ? held_ : std::exchange(held_, nullptr);
  }

  void fill(int first_row, RowBlock& block) const override {
    const auto contents = fetch(block.rows);
    is_awq_ ? gather_nibbles(contents->codes, first_row, block)
            : gather_words(contents->codes, first_row, block);
    const size_t groups = cols() / format().group_size;
    for (size_t group = 0; group < groups; ++group) {
      const size_t stored = group * format().group_size / block_cols_;
      for (int row = first_row; row < first_row + block.rows; ++row) {
        const int place = is_awq_ ? kAwqNibble[row % 8] : row % per_word_;
        set_group(block, (row - first_row) * groups + group, contents->scales[stored * rows() + row],
                  code_in(contents->zeros[stored * zero_words_ + row / per_word_], place, format().bits));
      }
    }
  }

  void gather_words(const std::vector<uint32_t>& codes, int first_row, RowBlock& block) const {
    constexpr size_t kTile = 16;  // Words in a cache line.
    const size_t width = cols() / per_word_;
    for (size_t tile = 0; tile < width; tile += kTile) {
      for (int row = 0; row < block.rows; ++row) {
        for (size_t word = tile; word < std::min(width, tile + kTile); ++word)
          std::memcpy(&block.values[(row * width + word) * 4], &codes[word * rows() + first_row + row], 4);
      }
    }
  }

  void gather_nibbles(const std::vector<uint32_t>& codes, int first_row, RowBlock& block) const {
    const size_t width = cols() / 8;
    for (size_t word = 0; word < width; ++word) {
      for (int octet = first_row / 8; octet * 8 < first_row + block.rows; ++octet) {
        std::array<uint32_t, 8> square{};
        for (size_t i = 0; i < 8; ++i) square[i] = codes[(word * 8 + i) * zero_words_ + octet];
        transpose_nibbles(square);
        for (int i = 0; i < 8; ++i) {
          const int row = octet * 8 + i - first_row;
          if (row >= 0 && row < block.rows)
            std::memcpy(&block.values[(row * width + word) * 4], &square[kAwqNibble[i]], 4);
        }
      }
    }
  }

  bool is_awq_;
  bool zeros_less_one_;
  int block_cols_;
  int per_word_;
  int zero_words_;
  StoredTensor codes_;
  StoredTensor zeros_;
  StoredTensor scales_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Contents> held_;
  mutable int unread_rows_ = 0;
};

/// The first of the config's blocks that accounts for the shape of the scales.
Grid find_grid(const Module& module) {
  const StoredTensor& scales = module.find("scales");
  Shape shape = scales.shape;
  if (!module.stacked) shape.insert(shape.begin(), 1);
  if (shape.size() < 3) shape.resize(3, 1);
  for (const ForeignScheme::Block& block : module.scheme.blocks) {
    const Grid grid(block, module);
    if (shape == Shape{module.experts, grid.rows, grid.cols}) return grid;
  }
  scales.reject(
      fmt::format("has the shape {}, which the quantization_config does not imply for {} by {} weights",
                  to_string(scales.shape), module.rows, module.cols));
}

std::vector<float> read_global_scales(const Module& module) {
  const StoredTensor& stored = module.find("global_scale");
  std::vector<float> values = stored.read_floats();
  const auto is_usable = [](float value) { return value > 0 && std::isfinite(value); };
  if (std::ssize(values) != module.experts || !std::ranges::all_of(values, is_usable))
    stored.reject("must be one number above zero for each matrix");
  return values;
}

SharedSource row_major_matrix(const Module& module) {
  const Grid grid = find_grid(module);
  check_column_order(module, grid);
  const StoredTensor& codes = module.find("weight");
  const bool compressed = module.scheme.method == Method::compressed_tensors;
  RowMajorSource::Parts parts{codes, module.find("scales"), std::nullopt,
                              std::vector<float>(module.experts, 1)};
  WeightFormat format;
  if (compressed && codes.type == "I32") {
    const int bits = !codes.shape.empty() && codes.shape.back() * 4 == module.cols ? 8 : 4;
    format = WeightFormat::affine(DType::f32, bits, group_size_for(module, grid, 32, 128));
    module.find("weight", "I32", {module.rows, module.cols / 32 * int64_t{bits}});
    if (module.scheme.some_asymmetric && (module.has("zeros") || !module.scheme.some_symmetric))
      parts.zeros = module.find("zeros", "I32", {divide_up(module.rows, 32 / bits), grid.cols});
  } else if (compressed && codes.type == "U8") {
    format = WeightFormat::scaled_fp4();
    group_size_for(module, grid, format.group_size, format.group_size);
    module.find("weight", "U8", {module.rows, module.cols / 2});
    parts.divisors = read_global_scales(module);
  } else {
    format = WeightFormat::scaled_fp8(group_size_for(module, grid, 32, 128));
    module.find("weight", "F8_E4M3", {module.rows, module.cols});
  }
  return std::make_shared<RowMajorSource>(module, format, grid, std::move(parts));
}

SharedSource column_major_matrix(const Module& module) {
  if (module.stacked)
    module.find("weight").reject("is a stack of experts; AWQ and GPTQ store them one by one");
  const Grid grid(module.scheme.blocks[0], module);
  check_column_order(module, grid);
  const int group_size = group_size_for(module, grid, 32, 128);
  return std::make_shared<ColumnMajorSource>(
      module, WeightFormat::affine(DType::f32, module.scheme.bits, group_size), grid);
}

}  // namespace

SharedSource foreign_matrix(const Checkpoint& checkpoint, const ForeignScheme& scheme,
                            const std::string& module, const Shape& shape) {
  const bool stacked = shape.size() == 3;
  const Module stored{checkpoint,
                      scheme,
                      module,
                      stacked,
                      stacked ? static_cast<int>(shape[0]) : 1,
                      static_cast<int>(shape[shape.size() - 2]),
                      static_cast<int>(shape.back())};
  check_scale_type(stored.find("scales"));
  const bool by_columns = scheme.method == Method::awq || scheme.method == Method::gptq;
  return by_columns ? column_major_matrix(stored) : row_major_matrix(stored);
}

}  // namespace treadle
