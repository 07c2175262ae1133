#pragma once

#include "backend/cpu/kernels/pack_kv.h"

// What attention does to a new token: turning its heads and caching them.

namespace treadle::cpu::TREADLE_ISA {

/// The positions that turn a vector of pairs.
TREADLE_INLINE F32 positions_from(int pair, const Rope& rope, const Batch& batch, int row) {
  F32 positions = splat(static_cast<float>(batch.positions[row]));
  if (rope.axes == nullptr || batch.position_axes == 1) return positions;
  for (int lane = 0; lane < std::min(kLanes, rope.dims / 2 - pair); ++lane)
    positions[lane] = static_cast<float>(batch.positions[rope.axes[pair + lane] * batch.rows + row]);
  return positions;
}

inline void rope_table(const Rope& rope, const Batch& batch, int row, float* table) {
  const int pairs = rope.dims / 2;
  float* sines = table + rope.dims;
  for (int pair = 0; pair < pairs; pair += kLanes) {
    const int count = pairs - pair;
    const Turn turn =
        turn_by(load_up_to(rope.frequencies + pair, count) * positions_from(pair, rope, batch, row));
    store_up_to(table + pair, count, turn.cosine * rope.scale);
    store_up_to(sines + pair, count, turn.sine * rope.scale);
  }
  if (!rope.interleaved) return;
  for (int i = rope.dims - 1; i >= 0; --i) {
    table[i] = table[i / 2];
    sines[i] = i % 2 == 0 ? -sines[i / 2] : sines[i / 2];
  }
}

inline void rotate(const Rope& rope, const float* table, float* head) {
  const int turned = rope.interleaved ? rope.dims : rope.dims / 2;
  for (int i = 0; i < turned; i += kLanes) {
    const int count = turned - i;
    const F32 cosine = load_up_to(table + i, count);
    const F32 sine = load_up_to(table + rope.dims + i, count);
    const F32 first = load_up_to(head + i, count);
    if (rope.interleaved) {
      store_up_to(head + i, count, first * cosine + swap_lanes<1>(first) * sine);
    } else {
      const F32 second = load_up_to(head + turned + i, count);
      store_up_to(head + i, count, first * cosine - second * sine);
      store_up_to(head + turned + i, count, second * cosine + first * sine);
    }
  }
}

inline void to_saturated_f16(const float* source, int count, uint16_t* target) {
  for (int i = 0; i < count; i += kLanes) {
    store_f16(target + i, min(splat(65504), max(splat(-65504), load_up_to(source + i, count - i))));
  }
}

inline void cache_token(const KvHead& head, int token, const float* key, const float* value) {
  const int dim = head.dim;
  const int page = token / kPageTokens;
  const int slot = token % kPageTokens;
  if (!head.is_plain(page)) {
    pack_value(head.layout->values, head.values(page), slot, value, dim);
    return pack_key(head.layout->keys, head.keys(page), slot, key, dim);
  }
  uint16_t halves[kMaxHeadDim];
  to_saturated_f16(value, dim, halves);
  std::memcpy(head.values(page) + slot * dim * sizeof halves[0], halves, dim * sizeof halves[0]);
  to_saturated_f16(key, dim, halves);
  uint16_t* keys = reinterpret_cast<uint16_t*>(head.keys(page)) + head.key_offset(slot);
#pragma GCC unroll 4
  for (int i = 0; i < dim; ++i) keys[i * kStripTokens] = halves[i];
}

}  // namespace treadle::cpu::TREADLE_ISA
