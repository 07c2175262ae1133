#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace treadle {

/// A file of a model at one commit.
struct HubFile {
  std::string name;
  uint64_t size = 0;
  /// In hex: the SHA-256 of a large file, or the Git blob id of a small one. It names the cached blob.
  std::string hash;
};

using HubFiles = std::vector<HubFile>;

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;
bool is_hex(std::string_view text, size_t digits);

/// The configs, tokenizer, template and index among `files`, with config.json first.
HubFiles companion_files(const HubFiles& files);

/// One set of weights among `files`, or none. It follows the index in `snapshot` where that is right.
HubFiles weight_files(const HubFiles& files, const std::string& snapshot);

/// Whether the folder holds a model that can run, as far as can be told without a listing.
bool looks_complete(const std::string& snapshot);

}  // namespace treadle
