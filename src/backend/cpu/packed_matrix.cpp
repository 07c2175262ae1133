#include "backend/cpu/packed_matrix.h"

#include <cstring>

#include "core/error.h"

namespace treadle::cpu {
namespace {

constexpr size_t kSliceBytes = size_t{256} << 10;
constexpr int kMaxGroupColumns = 128;

int count_outputs(std::span<const SharedSource> sources, Merge merge) {
  int rows = 0;
  for (const SharedSource& source : sources) rows += source->rows();
  return merge == Merge::gated ? rows / 2 : rows;
}

/// Where a dense value lies, in elements. Neighbouring bfloat16 columns share a lane.
size_t dense_index(DType type, int width, int output, int column) {
  const auto at = static_cast<size_t>(column);
  return type == DType::bf16 ? (at / 2 * width + output) * 2 + at % 2 : at * width + output;
}

/// The stored rows that go into one panel of `width` outputs.
struct PanelRows {
  const RowBlock& block;
  int first;
  int count;
  int width;

  const uint8_t* values() const { return &block.values[first * block.format.value_bytes(block.cols)]; }
};

/// Makes [word][output] of some of the rows' [output][word].
template <typename Word>
void transpose(const PanelRows& rows, size_t words, std::byte* panel, size_t first_word = 0) {
  const size_t row_bytes = rows.block.format.value_bytes(rows.block.cols);
  const uint8_t* values = rows.values() + first_word * sizeof(Word);
  const size_t width = rows.width;
  const size_t count = rows.count;
  constexpr size_t kRun = kCacheLine / sizeof(Word);
  for (size_t first = 0; first < words; first += kRun) {
    const size_t end = std::min(words, first + kRun);
    for (size_t output = 0; output < count; ++output) {
#pragma GCC unroll 4
      for (size_t word = first; word < end; ++word) {
        std::memcpy(panel + (word * width + output) * sizeof(Word),
                    values + output * row_bytes + word * sizeof(Word), sizeof(Word));
      }
    }
  }
}

void pack_dense(const PanelRows& rows, std::byte* panel) {
  const DType type = rows.block.format.dtype;
  const int columns = rows.block.cols;
  if (type == DType::f16) return transpose<uint16_t>(rows, columns, panel);
  transpose<uint32_t>(rows, columns * size_of(type) / 4, panel);
  if (type == DType::f32 || columns % 2 == 0) return;
  for (int output = 0; output < rows.count; ++output) {
    std::memcpy(panel + 2 * dense_index(type, rows.width, output, columns - 1),
                rows.values() + size_t{2} * ((output + 1) * columns - 1), 2);
  }
}

/// Four outputs' words, which the compiler keeps in one register on any processor.
using Words = uint32_t __attribute__((vector_size(16)));

/// Moves a unit's codes from one bit stream into planes.
template <int kBits, int kWords>
void split_into_planes(const Words (&stream)[kWords], Words (&planes)[kWords]) {
#pragma GCC unroll 8
  for (int step = 0; step < kUnitSteps * kWords / kBits; ++step) {
    Words codes{};
#pragma GCC unroll 4
    for (int i = 0; i < kStepColumns; ++i) {
      const int bit = (step * kStepColumns + i) * kBits;
      Words code = stream[bit / 32] >> bit % 32;
      if (bit % 32 + kBits > 32) code |= stream[bit / 32 + 1] << (32 - bit % 32);
      codes |= (code & ((1U << kBits) - 1)) << 8 * i;
    }
    constexpr BitPlane kLow = low_plane(kBits);
    constexpr BitPlane kHigh = high_plane(kBits);
    planes[kLow.word(step)] |= (codes & kLow.mask()) << kLow.shift(step);
    if constexpr (kHigh.width > 0) {
      planes[kHigh.word(step)] |= (codes >> kHigh.first_bit & kHigh.mask()) << kHigh.shift(step);
    }
  }
}

template <int kBits, int kWords = kBits>
void pack_codes_of_group(const PanelRows& rows, const uint8_t* values, size_t row_bytes, std::byte* target) {
  const size_t words = rows.block.format.group_size * kBits / 32;
  for (int output = 0; output < rows.count; output += 4) {
    const uint8_t* sources[4];
    for (int i = 0; i < 4; ++i) sources[i] = values + std::min(output + i, rows.count - 1) * row_bytes;
    for (size_t first = 0; first < words; first += kWords) {
      Words stream[kWords];
      Words planes[kWords] = {};
#pragma GCC unroll 8
      for (int word = 0; word < kWords; ++word) {
        uint32_t lanes[4];
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) std::memcpy(&lanes[i], sources[i] + 4 * (first + word), 4);
        stream[word] = Words{lanes[0], lanes[1], lanes[2], lanes[3]};
      }
      if constexpr (kBits < 8) split_into_planes<kBits>(stream, planes);
#pragma GCC unroll 8
      for (int word = 0; word < kWords; ++word) {
        std::memcpy(target + 4 * ((first + word) * rows.width + output),
                    kBits < 8 ? &planes[word] : &stream[word], sizeof(Words));
      }
    }
  }
}

template <typename Element>
void pack_grids_of_group(const PanelRows& rows, int group, std::byte* target) {
  const RowBlock& block = rows.block;
  const size_t groups = block.cols / block.format.group_size;
  for (int output = 0; output < rows.count; ++output) {
    const size_t stored = ((rows.first + output) * groups + group) * sizeof(Element);
    std::memcpy(target + sizeof(Element) * dense_index(block.format.dtype, rows.width, output, 0),
                &block.scales[stored], sizeof(Element));
    std::memcpy(target + sizeof(Element) * dense_index(block.format.dtype, rows.width, output, 1),
                &block.biases[stored], sizeof(Element));
  }
}

void pack_affine(const PanelRows& rows, std::byte* panel) {
  constexpr decltype(&pack_codes_of_group<2>) kByWidth[] = {pack_codes_of_group<2>, pack_codes_of_group<3>,
                                                            pack_codes_of_group<4>, pack_codes_of_group<5>,
                                                            pack_codes_of_group<6>, nullptr,
                                                            pack_codes_of_group<8>};
  const WeightFormat& format = rows.block.format;
  const auto pack_grids =
      format.dtype == DType::f32 ? pack_grids_of_group<float> : pack_grids_of_group<uint16_t>;
  const size_t code_bytes = format.value_bytes(format.group_size);
  const size_t row_bytes = format.value_bytes(rows.block.cols);
  const uint8_t* values = rows.values();
  for (int group = 0; group < rows.block.cols / format.group_size; ++group) {
    kByWidth[format.bits - 2](rows, values + group * code_bytes, row_bytes, panel);
    pack_grids(rows, group, panel + rows.width * code_bytes);
    panel += static_cast<ptrdiff_t>(rows.width) * group_bytes(format);
  }
}

/// Codes of fp4 lie as affine ones do. Two neighbouring fp8 columns share half a lane.
void pack_float_codes(const PanelRows& rows, std::byte* panel) {
  const WeightFormat& format = rows.block.format;
  const size_t groups = rows.block.cols / format.group_size;
  const size_t code_bytes = format.value_bytes(format.group_size);
  const size_t row_bytes = format.value_bytes(rows.block.cols);
  const size_t element = scale_bytes(format);
  const auto pack_fp4 = format.group_size < kUnitColumns ? pack_codes_of_group<4, 2> : pack_codes_of_group<4>;
  for (size_t group = 0; group < groups; ++group) {
    if (format.kind == WeightFormat::Kind::fp4) {
      pack_fp4(rows, rows.values() + group * code_bytes, row_bytes, panel);
    } else {
      transpose<uint16_t>(rows, code_bytes / 2, panel, group * code_bytes / 2);
    }
    panel += rows.width * code_bytes;
    for (size_t output = 0; output < static_cast<size_t>(rows.count); ++output) {
      const uint8_t* scale = &rows.block.scales[((rows.first + output) * groups + group) * element];
      if (element == 1) {
        panel[output] = std::byte{*scale};
      } else {
        std::memcpy(panel + output * sizeof(float), scale, sizeof(float));
      }
    }
    panel += rows.width * element;
  }
}

auto packer_of(const WeightFormat& format) {
  if (format.is_dense()) return pack_dense;
  if (format.kind == WeightFormat::Kind::affine) return pack_affine;
  if (scale_bytes(format) == 2) fail("the cpu back end takes no 16-bit scales for {}", format.name());
  return pack_float_codes;
}

size_t panel_bytes(const Segment& segment, int width) {
  return static_cast<size_t>(segment.groups) * width * group_bytes(segment.format);
}

void pack(const MatrixSource& source, const Segment& segment, int width, ThreadPool& pool) {
  const size_t bytes = panel_bytes(segment, width);
  const auto slice_panels = static_cast<int>(divide_up(kSliceBytes, bytes));
  const bool ragged = source.cols() % group_columns(segment.format) != 0;
  const auto pack_panel = packer_of(segment.format);
  const int slices = divide_up(segment.panels, slice_panels);
  std::vector<RowBlock> blocks(pool.size());
  pool.run(source.rows() / segment.outputs * slices, [&](int task, int thread) {
    RowBlock& block = blocks[thread];
    const int expert = task / slices;
    const int first = task % slices * slice_panels * width;
    source.read(expert * segment.outputs + first, std::min(slice_panels * width, segment.outputs - first),
                block);
    for (int row = 0; row < block.rows; row += width) {
      const PanelRows rows = {block, row, std::min(width, block.rows - row), width};
      std::byte* panel = segment.panel(expert, (first + row) / width);
      if (ragged || rows.count < width) std::memset(panel, 0, bytes);
      pack_panel(rows, panel);
    }
  });
}

float dense_value(DType type, const std::byte* values, int width, int output, int column) {
  const std::byte* at = values + size_of(type) * dense_index(type, width, output, column);
  if (type == DType::f32) return *reinterpret_cast<const float*>(at);
  const uint16_t half = *reinterpret_cast<const uint16_t*>(at);
  return type == DType::bf16 ? bf16_to_float(half) : f16_to_float(half);
}

/// Writes one output's codes of a group, a byte each.
void read_codes(const WeightFormat& format, const std::byte* group, int width, int output, uint8_t* codes) {
  if (format.kind == WeightFormat::Kind::fp8) {
    for (ptrdiff_t i = 0; i < format.group_size; i += 2)
      std::memcpy(codes + i, group + i * width + ptrdiff_t{2} * output, 2);
    return;
  }
  for (int step = 0; step < format.group_size / kStepColumns; ++step, codes += kStepColumns) {
    uint32_t four = 0;
    for (const BitPlane plane : {low_plane(format.bits), high_plane(format.bits)}) {
      if (plane.width == 0) continue;
      const ptrdiff_t index = step / kUnitSteps * format.bits + plane.word(step % kUnitSteps);
      uint32_t word = 0;
      std::memcpy(&word, group + 4 * (index * width + output), 4);
      four |= (word >> plane.shift(step) & plane.mask()) << plane.first_bit;
    }
    std::memcpy(codes, &four, sizeof four);
  }
}

float scale_of(const WeightFormat& format, const std::byte* grid, int width, int output) {
  if (format.scale == WeightFormat::Scale::in_dtype) return dense_value(format.dtype, grid, width, output, 0);
  const auto code = static_cast<uint8_t>(grid[output]);
  return format.scale == WeightFormat::Scale::e8m0 ? e8m0_to_float(code) : e4m3_to_float(code);
}

void decode_group(const WeightFormat& format, const std::byte* group, int width, int output, float* weights) {
  uint8_t codes[kMaxGroupColumns];
  read_codes(format, group, width, output, codes);
  const std::byte* grid = group + width * format.value_bytes(format.group_size);
  const float scale = scale_of(format, grid, width, output);
  if (format.kind == WeightFormat::Kind::affine) {
    const float bias = dense_value(format.dtype, grid, width, output, 1);
    for (int i = 0; i < format.group_size; ++i) weights[i] = scale * static_cast<float>(codes[i]) + bias;
  } else {
    const auto value_of = format.kind == WeightFormat::Kind::fp4 ? e2m1_to_float : e4m3_to_float;
    for (int i = 0; i < format.group_size; ++i) weights[i] = scale * value_of(codes[i]);
  }
}

}  // namespace

PackedMatrix::PackedMatrix(Backend& backend, Context& context, std::span<const SharedSource> sources,
                           Merge merge, int experts)
    : Matrix(count_outputs(sources, merge) / experts, sources[0]->cols()),
      gated_(merge == Merge::gated),
      experts_(experts),
      panel_outputs_(context.kernels.panel_outputs) {
  size_t bytes = 0;
  int first_output = 0;
  for (const SharedSource& source : sources) {
    const Segment segment = {.format = source->format(),
                             .kernels = context.kernels.linear(source->format()),
                             .first_output = first_output,
                             .outputs = source->rows() / experts,
                             .panels = divide_up(source->rows() / experts, panel_outputs_),
                             .groups = divide_up(inputs(), group_columns(source->format()))};
    segments_.push_back(segment);
    bytes += segment.panels * panel_bytes(segment, panel_outputs_);
    first_output += segment.outputs;
  }
  memory_ = backend.allocate(bytes * experts);

  auto* next = memory_.as<std::byte>();
  for (size_t i = 0; i < sources.size(); ++i) {
    Segment& segment = segments_[i];
    const size_t own = panel_bytes(segment, panel_outputs_);
    segment.data = next;
    segment.panel_stride = gated_ ? bytes / segment.panels : own;
    next += gated_ ? own : own * segment.panels * experts;
    pack(*sources[i], segment, panel_outputs_, context.pool);
  }
}

void PackedMatrix::decode_row(int row, float* weights) const {
  const Segment& segment = segments_[0];
  const WeightFormat& format = segment.format;
  const std::byte* panel = segment.panel(0, row / panel_outputs_);
  const int output = row % panel_outputs_;
  if (format.is_dense()) {
    for (int i = 0; i < inputs(); ++i)
      weights[i] = dense_value(format.dtype, panel, panel_outputs_, output, i);
    return;
  }
  for (ptrdiff_t group = 0; group < segment.groups; ++group) {
    decode_group(format, panel + group * panel_outputs_ * group_bytes(format), panel_outputs_, output,
                 weights + group * format.group_size);
  }
}

}  // namespace treadle::cpu
