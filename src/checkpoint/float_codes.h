#pragma once

#include "checkpoint/weight_format.h"

namespace treadle {

/// Both round to nearest, ties to even, and saturate.
uint8_t float_to_e2m1(float value);
uint8_t float_to_e4m3(float value);

/// Quantises one group of a format with one-byte scales into a code a byte, and returns the scale.
uint8_t encode_float_group(const WeightFormat& format, const float* weights, uint8_t* codes);

}  // namespace treadle
