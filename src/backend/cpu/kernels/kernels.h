#pragma once

#include "backend/cpu/kernels/attend.h"
#include "backend/cpu/kernels/elementwise.h"
#include "backend/cpu/kernels/fp8.h"
#include "backend/cpu/kernels/heads.h"
#include "backend/cpu/kernels/logits.h"
#include "backend/cpu/kernels/multiply.h"
#include "backend/cpu/kernels/recurrent.h"
#include "backend/cpu/kernels/rows.h"
#include "backend/cpu/kernels/snake.h"

namespace treadle::cpu::TREADLE_ISA {

inline LinearKernels linear_kernels(const WeightFormat& format) {
  if (has_integer_codes(format)) return integer_kernels<IntegerPanels>(format);
  if (!format.is_dense()) return {kTileRows, 4 * format.group_size, stage_floats, multiply_fp8};
  constexpr decltype(LinearKernels::multiply) kByType[] = {
      multiply_dense<DType::f32>, multiply_dense<DType::f16>, multiply_dense<DType::bf16>};
  return {kTileRows, kDenseColumns * sizeof(float), stage_floats, kByType[static_cast<int>(format.dtype)]};
}

constexpr KernelSet kKernels = {
    .panel_outputs = kPanelOutputs,
    .linear = linear_kernels,
    .normalize = normalize,
    .finish = finish,
    .add_lora = add_lora,
    .dot = dot,
    .add_scaled = add_scaled,
    .elementwise = elementwise,
    .snake = snake,
    .convolve = convolve,
    .recur = recur,
    .rope_table = rope_table,
    .rotate = rotate,
    .scramble = scramble,
    .cache_token = cache_token,
    .attend = attend,
    .merge = merge,
    .range_of = range_of,
    .weigh = weigh,
    .weigh_depths = weigh_depths,
    .count_from = count_from,
    .sum_from = sum_from,
    .find_from = find_from,
    .keep_between = keep_between,
};

}  // namespace treadle::cpu::TREADLE_ISA
