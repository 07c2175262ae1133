#include "step/arena.h"

#include <algorithm>
#include <bit>

#include "core/arithmetic.h"

namespace treadle {

Tensor Arena::take(int rows, int cols, DType dtype) {
  // Room for a power of two of rows keeps slowly growing steps from moving the arena each time.
  const auto bytes = round_up<size_t>(std::bit_ceil<size_t>(rows) * cols * size_of(dtype), 256);
  const size_t start = used_;
  void* data = nullptr;
  if (start + bytes <= main_.bytes()) {
    data = main_.as<char>() + start;
  } else {
    auto block = std::ranges::find_if(
        overflow_, [&](const Block& one) { return one.start == start && one.memory.bytes() >= bytes; });
    if (block == overflow_.end()) block = overflow_.insert(block, {start, backend_.allocate(bytes)});
    data = block->memory.data();
  }
  used_ += bytes;
  high_water_ = std::max(high_water_, used_);
  return {data, dtype, rows, cols, cols};
}

void Arena::reset() {
  used_ = 0;
  if (!must_move()) return;
  overflow_.clear();
  main_ = {};
  main_ = backend_.allocate(std::exchange(high_water_, 0));
  high_water_ = main_.bytes();
}

}  // namespace treadle
