#pragma once

#include <list>
#include <mutex>

#include "api/worker.h"

namespace treadle {

constexpr int kLongestClipSeconds = 60;

/// Turns reference clips into codes, and remembers the latest, since a voice comes again and again. Any
/// thread but the engine's may use it.
class ClipEncoder {
 public:
  ClipEncoder(Worker& worker, Backend& backend, Codec& codec)
      : worker_(worker), backend_(backend), codec_(codec) {}

  /// From an audio file's contents to [frame][code]. Errors start with `name`.
  std::vector<int32_t> codes_of(std::string_view audio, std::string_view name, std::string_view tenant);
  void forget();

 private:
  std::vector<int32_t> encode(std::span<const float> samples);

  Worker& worker_;
  Backend& backend_;
  Codec& codec_;
  std::mutex mutex_;
  std::list<std::pair<std::string, std::vector<int32_t>>> recent_;  // By key, latest first.
};

}  // namespace treadle
