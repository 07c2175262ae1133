#include "checkpoint/hub_files.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <set>

#include "checkpoint/shards.h"
#include "core/error.h"
#include "core/file.h"

namespace treadle {
namespace {

constexpr std::string_view kIndex = "model.safetensors.index.json";
constexpr std::string_view kSingleWeights = "model.safetensors";
constexpr std::string_view kCompanions[] = {"config.json",
                                            "drama.json",
                                            "generation_config.json",
                                            "tokenizer.json",
                                            "tokenizer_config.json",
                                            "special_tokens_map.json",
                                            "chat_template.jinja",
                                            "chat_template.json",
                                            "preprocessor_config.json",
                                            "processor_config.json",
                                            kIndex};

/// Subfolders hold other formats and second copies.
bool is_top_level_weights(std::string_view name) {
  return name.ends_with(".safetensors") && name.find('/') == std::string_view::npos;
}

bool is_codec(const HubFile& file) {
  return file.name == "codec.pth" || file.name == "codec.safetensors";
}

/// N for a name such as model-00001-of-0000N.safetensors, else 0.
size_t shard_count(std::string_view name) {
  constexpr std::string_view kOf = "-of-";
  const size_t at = name.rfind(kOf);
  size_t count = 0;
  if (at != std::string_view::npos)
    std::from_chars(name.data() + at + kOf.size(), name.data() + name.size(), count);
  return count;
}

/// An absent or broken index names nothing; the loader is the one to complain about it.
std::set<std::string> indexed_names(const std::string& snapshot) {
  try {
    return read_index(fmt::format("{}/{}", snapshot, kIndex));
  } catch (const Error&) {
    return {};
  }
}

template <typename Predicate>
HubFiles weights_where(const HubFiles& files, const Predicate& wanted) {
  HubFiles found;
  for (const HubFile& file : files) {
    if (is_top_level_weights(file.name) && wanted(file.name)) found.push_back(file);
  }
  return found;
}

HubFiles indexed_weights(const HubFiles& files, const std::set<std::string>& names) {
  return weights_where(files, [&](const std::string& name) { return names.contains(name); });
}

HubFiles weights_by_name(const HubFiles& files) {
  using Rule = bool (*)(std::string_view);
  constexpr std::array<Rule, 4> kRules = {
      [](std::string_view name) { return name == kSingleWeights; },
      [](std::string_view name) { return name.starts_with("model"); },
      // Mistral publishes the same weights a second time under this name.
      [](std::string_view name) { return !name.starts_with("consolidated"); },
      [](std::string_view) { return true; }};
  for (const Rule rule : kRules) {
    if (HubFiles found = weights_where(files, rule); !found.empty()) return found;
  }
  return {};
}

}  // namespace

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

HubFiles companion_files(const HubFiles& files) {
  HubFiles found;
  for (const std::string_view name : kCompanions) {
    const auto file = std::ranges::find(files, name, &HubFile::name);
    if (file != files.end()) found.push_back(*file);
  }
  return found;
}

HubFiles weight_files(const HubFiles& files, const std::string& snapshot) {
  const std::set<std::string> names = indexed_names(snapshot);
  HubFiles indexed = indexed_weights(files, names);
  HubFiles weights = !names.empty() && indexed.size() == names.size() ? indexed : weights_by_name(files);
  // A speech model's codec is in no index.
  const auto codec = std::ranges::find_if(files, is_codec);
  if (codec != files.end() && !weights.empty() && std::ranges::none_of(weights, is_codec))
    weights.push_back(*codec);
  return weights;
}

bool looks_complete(const std::string& snapshot) {
  for (const char* name : {"/config.json", "/tokenizer.json", "/tokenizer_config.json"}) {
    if (!path_exists(snapshot + name)) return false;
  }
  HubFiles present;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(snapshot, unreadable)) {
    if (path_exists(entry.path())) present.push_back({.name = entry.path().filename()});
  }
  const std::set<std::string> names = indexed_names(snapshot);
  if (const size_t found = indexed_weights(present, names).size(); found > 0) return found == names.size();
  // The index is absent, or left over from the model that this one was converted from.
  const HubFiles weights = weights_by_name(present);
  return !weights.empty() && weights.size() >= shard_count(weights.front().name);
}

}  // namespace treadle
