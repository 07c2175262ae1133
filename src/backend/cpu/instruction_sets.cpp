#include "backend/cpu/instruction_sets.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace treadle::cpu {
namespace {

#if defined(__x86_64__)

struct Features {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};

/// For those that not every compiler knows by name.
Features extended_features(unsigned page) {
  Features found;
  __get_cpuid_count(7, page, &found.eax, &found.ebx, &found.ecx, &found.edx);
  return found;
}

/// Linux lets a process use the tile registers only after it has asked.
bool obtain_amx() {
#if defined(__linux__)
  constexpr unsigned kBf16TileAndInt8 = 1U << 22 | 1U << 24 | 1U << 25;
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return (extended_features(0).edx & kBf16TileAndInt8) == kBf16TileAndInt8 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

void add_native_sets(std::vector<InstructionSet>& sets) {
  // Every processor with these two has F16C, which not every compiler can ask about.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return;
  sets.push_back({"avx2", avx2_kernels});
  constexpr unsigned kAvxVnni = 1U << 4;
  if ((extended_features(1).eax & kAvxVnni) != 0) sets.push_back({"avx_vnni", avx_vnni_kernels});
  if (!__builtin_cpu_supports("avx512vnni") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
    return;
  }
  sets.push_back({"avx512", avx512_kernels});
  if (!__builtin_cpu_supports("avx512bf16")) return;
  sets.push_back({"avx512_bf16", avx512_bf16_kernels});
  if (obtain_amx()) sets.push_back({"amx", amx_kernels});
}

#elif defined(__aarch64__)

void add_native_sets(std::vector<InstructionSet>& sets) {
#if defined(__linux__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return;
#endif
  sets.push_back({"neon", neon_kernels});
}

#else

void add_native_sets(std::vector<InstructionSet>& /*sets*/) {}

#endif

}  // namespace

std::vector<InstructionSet> usable_instruction_sets() {
  std::vector<InstructionSet> sets = {{"portable", portable_kernels}};
  add_native_sets(sets);
  return sets;
}

}  // namespace treadle::cpu
