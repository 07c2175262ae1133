#pragma once

#include "backend/cpu/kernels/attend.h"
#include "backend/cpu/kernels/logits.h"
#include "backend/cpu/kernels/multiply.h"
#include "backend/cpu/kernels/rows.h"

namespace treadle::cpu::TREADLE_ISA {

constexpr KernelSet kKernels = {
    .panel_outputs = kPanelOutputs,
    .tile_rows = tile_rows,
    .normalize = normalize,
    .stage = stage,
    .multiply = multiply,
    .finish = finish,
    .rope_table = rope_table,
    .rotate = rotate,
    .cache_token = cache_token,
    .attend = attend,
    .merge = merge,
    .range_of = range_of,
    .count_from = count_from,
    .weight_from = weight_from,
    .find_from = find_from,
    .keep_between = keep_between,
};

}  // namespace treadle::cpu::TREADLE_ISA
