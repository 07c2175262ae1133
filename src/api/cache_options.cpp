#include "api/cache_options.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "core/error.h"

namespace treadle {
namespace {

constexpr size_t kLargestDefaultDiskLimit = 20'000'000'000;

KvFormat kv_format_of(const LoadOptions& options) {
  const float bits = options.kv_bits;
  const bool whole = bits == std::floor(bits);
  const std::string& scheme = options.kv_quant_scheme;
  if (scheme == "turboquant" || (scheme.empty() && !whole)) {
    if (!(bits >= 1 && bits <= 8) || bits * 2 != std::floor(bits * 2))
      fail("--kv-bits must be from 1 to 8 in steps of 0.5, not {}", bits);
    if (options.kv_group_size != 0)
      fail("--kv-group-size has no effect with TurboQuant, which has no groups");
    return {KvFormat::Scheme::turboquant, static_cast<int>(std::floor(bits)),
            static_cast<int>(std::ceil(bits))};
  }
  if (!scheme.empty() && scheme != "uniform")
    fail("--kv-quant-scheme must be uniform or turboquant, not '{}'", scheme);
  if (!whole || bits < 2 || bits > 8 || bits == 7) {
    fail("--kv-bits must be 2, 3, 4, 5, 6 or 8 in the uniform scheme, not {}; turboquant has other widths",
         bits);
  }
  const int group = options.kv_group_size;
  if (group != 0 && group != 16 && group != 32 && group != 64 && group != 128)
    fail("--kv-group-size must be 16, 32, 64 or 128, not {}", group);
  return {KvFormat::Scheme::uniform, static_cast<int>(bits), static_cast<int>(bits), group};
}

}  // namespace

CacheSettings cache_settings_of(const LoadOptions& options) {
  CacheSettings settings{.plain_tokens = options.quantized_kv_start, .max_tokens = options.rolling_kv_size};
  if (options.kv_bits != 0) settings.format = kv_format_of(options);
  for (const auto& [name, given] : {std::pair{"--kv-quant-scheme", !options.kv_quant_scheme.empty()},
                                    {"--kv-group-size", options.kv_group_size != 0},
                                    {"--quantized-kv-start", options.quantized_kv_start != 0}}) {
    if (given && options.kv_bits == 0) fail("{} has no effect without --kv-bits", name);
  }
  if (options.cache_dir_limit != 0 && options.cache_dir.empty())
    fail("--cache-dir-limit has no effect without --cache-dir");
  return settings;
}

size_t disk_limit_of(const LoadOptions& options) {
  if (options.cache_dir_limit > 0) return options.cache_dir_limit;
  std::error_code error;
  std::filesystem::path existing = std::filesystem::absolute(options.cache_dir, error);
  while (!std::filesystem::exists(existing, error) && existing.has_relative_path())
    existing = existing.parent_path();
  size_t room = std::filesystem::space(existing, error).available;
  for (const auto& file : std::filesystem::directory_iterator(options.cache_dir, error)) {
    if (file.is_regular_file(error)) room += file.file_size(error);
  }
  return std::min(room / 4, kLargestDefaultDiskLimit);
}

}  // namespace treadle
