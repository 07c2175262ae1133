#pragma once

#include "backend/cpu/kernels/attend.h"
#include "backend/cpu/kernels/logits.h"
#include "backend/cpu/kernels/multiply.h"
#include "backend/cpu/kernels/rows.h"

namespace treadle::cpu::TREADLE_ISA {

inline LinearKernels linear_kernels(const WeightFormat& format) {
  using Multiply = decltype(LinearKernels::multiply);
  constexpr Multiply kByType[] = {multiply_dense<DType::f32>, multiply_dense<DType::f16>,
                                  multiply_dense<DType::bf16>};
  constexpr Multiply kByWidth[] = {multiply_affine<2>, multiply_affine<3>, multiply_affine<4>,
                                   multiply_affine<5>, multiply_affine<6>, nullptr,
                                   multiply_affine<8>};
  if (format.is_dense()) {
    return {kTileRows, kDenseColumns * sizeof(float), stage_floats, kByType[static_cast<int>(format.dtype)]};
  }
  return {kTileRows, format.group_size + kStagedFactorBytes, stage_bytes, kByWidth[format.bits - 2]};
}

constexpr KernelSet kKernels = {
    .panel_outputs = kPanelOutputs,
    .linear = linear_kernels,
    .normalize = normalize,

    .rope_table = rope_table,
    .rotate = rotate,
    .cache_token = cache_token,
    .attend = attend,
    .merge = merge,
    .range_of = range_of,
    .weigh = weigh,
    .count_from = count_from,
    .sum_from = sum_from,
    .find_from = find_from,
    .keep_between = keep_between,
};

}  // namespace treadle::cpu::TREADLE_ISA
