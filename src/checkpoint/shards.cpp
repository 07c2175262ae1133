#include "checkpoint/shards.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <set>

#include "core/error.h"
#include "core/log.h"

namespace treadle {
namespace {

using Names = std::set<std::string>;

Names safetensors_in(const std::string& folder) {
  Names names;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename().string();
    const bool other_job = name.starts_with('.') || name.find("adapter") != std::string::npos;
    if (name.ends_with(".safetensors") && !other_job && path_exists(entry.path())) names.insert(name);
  }
  if (error) fail("cannot list {}: {}", folder, error.message());
  return names;
}

Names indexed_files(const std::string& folder) {
  const std::string path = folder + "/model.safetensors.index.json";
  try {
    return path_exists(path) ? read_index(path) : Names{};
  } catch (const Error& error) {
    warn("going by the weight files, as {} is unusable ({})", path, error.what());
    return {};
  }
}

/// Adds every member of each series such as model-00001-of-00003 that `names` has a member of.
Names with_whole_series(Names names) {
  for (const std::string& name : Names(names)) {
    int number = 0;
    int total = 0;
    if (std::sscanf(name.c_str(), "model-%5d-of-%5d", &number, &total) != 2)
      continue;  // NOLINT(cert-err34-c)
    const auto member = [&](int index) {
      return fmt::format("model-{:05}-of-{:05}.safetensors", index, total);
    };
    if (name != member(number)) continue;
    for (int index = 1; index <= total; ++index) names.insert(member(index));
  }
  return names;
}

Names choose_files(const Names& present, const Names& indexed) {
  if (!indexed.empty() && std::ranges::includes(present, indexed)) return with_whole_series(indexed);
  if (present.contains("model.safetensors")) return {"model.safetensors"};
  Names chosen = present;
  std::erase_if(chosen, [](const std::string& name) { return !name.starts_with("model"); });
  if (chosen.empty()) chosen = present;
  const bool index_applies =
      std::ranges::any_of(chosen, [&](const auto& name) { return indexed.contains(name); });
  if (index_applies) chosen.insert(indexed.begin(), indexed.end());
  return with_whole_series(chosen);
}

}  // namespace

std::set<std::string> read_index(const std::string& path) {
  const Json index = read_json_file(path);
  Names names;
  for (const auto& [tensor, file] : index["weight_map"].as_object()) names.insert(file.as_string());
  return names;
}

Shards read_shards(const std::string& folder) {
  const Names present = safetensors_in(folder);
  const Names indexed = indexed_files(folder);
  if (present.empty()) {
    fail("{}/{} is missing; download it (only safetensors weights can be read)", folder,
         indexed.empty() ? "model.safetensors" : *indexed.begin());
  }
  Shards shards;
  for (const std::string& name : choose_files(present, indexed)) {
    const std::string path = fmt::format("{}/{}", folder, name);
    if (!present.contains(name)) {
      shards.absent_files.push_back(path);
      continue;
    }
    TensorMap tensors = read_safetensors(path);
    shards.tensors.merge(tensors);
    if (tensors.empty()) continue;
    const std::string& twice = tensors.begin()->first;
    fail("tensor '{}' is in both {} and {}; remove the file that does not belong", twice,
         shards.tensors.at(twice).file->path(), path);
  }
  return shards;
}

}  // namespace treadle
