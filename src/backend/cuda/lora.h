#pragma once

#include "backend/cuda/linear.h"
#include "backend/cuda/matrix.h"

namespace treadle::cuda {

/// The rows of a matmul. Each array has an entry for each of them, and is optional.
struct AdaptedRows {
  ReadyRows input;
  int rows = 0;
  const int32_t* input_rows = nullptr;
  const int32_t* owners = nullptr;  ///< Indices into `Lora::adapter_of_row`.
  const int32_t* experts = nullptr;
};

/// Returns what adapters add to the matmul's sums, for `Epilogue::addends`; nothing without adapters.
Tensor apply_adapters(Device& device, const Lora& lora, const PackedMatrix& matrix, const AdaptedRows& rows);

}  // namespace treadle::cuda
