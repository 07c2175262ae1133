#pragma once

// A file under isa/ compiles the kernels for one instruction set, in the namespace TREADLE_ISA, between
// TREADLE_BEGIN_TARGET and TREADLE_END_TARGET. Every shared header that a kernel uses is included here,
// before that region: its inline functions then keep the baseline instructions, whichever copy the linker
// picks.

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <numbers>
#include <type_traits>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "backend/cpu/kernel_set.h"

#define TREADLE_PRAGMA(text) _Pragma(#text)

#ifdef __clang__
#define TREADLE_BEGIN_TARGET(features) \
  TREADLE_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define TREADLE_END_TARGET TREADLE_PRAGMA(clang attribute pop)
#else
#define TREADLE_BEGIN_TARGET(features) TREADLE_PRAGMA(GCC push_options) TREADLE_PRAGMA(GCC target(features))
#define TREADLE_END_TARGET TREADLE_PRAGMA(GCC pop_options)
#endif

/// Unrolls a loop of constant length completely, so that the arrays it indexes can live in registers.
#define TREADLE_UNROLL TREADLE_PRAGMA(GCC unroll 32)
#define TREADLE_INLINE [[gnu::always_inline]] inline
