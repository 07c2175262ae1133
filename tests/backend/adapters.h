#pragma once

#include <cmath>

#include "support/devices.h"

namespace treadle {

/// Rows take turns: no adapter, the first, the second.
inline int adapter_of(int row) {
  return row % 3 - 1;
}

/// Two adapters of different ranks, of which the second leaves a second segment alone.
inline Lora random_lora(DeviceData& data, const std::vector<int>& segment_rows, int inputs, size_t experts,
                        int first_row, int rows) {
  constexpr int kRanks[] = {8, 19};
  std::vector<LoraFactors> factors;
  for (const int rank : kRanks) {
    for (size_t segment = 0; segment < segment_rows.size(); ++segment) {
      const float* a = data.put(random_values(experts * rank * inputs, 50 + factors.size(),
                                              1 / std::sqrt(static_cast<float>(inputs))));
      const float* b =
          data.put(random_values(experts * segment_rows[segment] * rank, 70 + factors.size(), 0.25F));
      factors.push_back(rank == kRanks[1] && segment == 1 ? LoraFactors{} : LoraFactors{a, b, rank});
    }
  }
  std::vector<int32_t> adapters(rows);
  for (int row = 0; row < rows; ++row) adapters[row] = adapter_of(first_row + row);
  return {data.put(factors), data.put(adapters), kRanks[1]};
}

}  // namespace treadle
