#include "checkpoint/processor_config.h"

#include <filesystem>

#include "core/file.h"

namespace treadle {
namespace {

constexpr const char* kKey = "treadle_processor";
constexpr const char* kWhole = "processor_config.json";
constexpr const char* kPart = "preprocessor_config.json";

}  // namespace

Config ProcessorConfig::attach(const Config& model, const std::string& folder) {
  Json files;
  for (const char* name : {kWhole, kPart}) {
    if (const std::string path = folder + "/" + name; path_exists(path))
      files.set(name, read_json_file(path));
  }
  Json json = model.json();
  if (!files.is_null()) json.set(kKey, files);
  return {std::move(json), model.path()};
}

bool ProcessorConfig::is_attached(const Config& model) {
  return model.has(kKey);
}

Config ProcessorConfig::detach(const Config& model) {
  Json json = model.json();
  json.erase(kKey);
  return {std::move(json), model.path()};
}

std::string ProcessorConfig::text_of(const Config& model) {
  return model.json()[kKey].dump();
}

ProcessorConfig ProcessorConfig::of(const Config& model) {
  const auto file = [&](const char* name) {
    const Json& json = model.json()[kKey][name];
    return Config(json.is_null() ? Json::object() : json,
                  std::filesystem::path(model.path()).replace_filename(name));
  };
  // transformers 5 nests all settings in one file, and prefers those.
  const Config whole = file(kWhole);
  const auto part = [&](std::string_view key) { return whole.has(key) ? whole.child(key) : file(kPart); };
  return {whole, part("image_processor"), part("feature_extractor")};
}

}  // namespace treadle
