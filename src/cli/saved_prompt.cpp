#include "cli/saved_prompt.h"

#include <filesystem>

#include "core/error.h"
#include "core/file.h"
#include "treadle/model.h"

namespace treadle {
namespace {

constexpr std::string_view kShapingFlags[] = {"--quantize",
                                              "--q-bits",
                                              "--q-group-size",
                                              "--q-mode",
                                              "--adapter-path",
                                              "--kv-bits",
                                              "--kv-group-size",
                                              "--kv-quant-scheme",
                                              "--quantized-kv-start",
                                              "--max-kv-size",
                                              "--system-prompt",
                                              "--ignore-chat-template",
                                              "--chat-template-config"};

/// A folder is saved by its full path, since `generate` may run elsewhere.
std::string lasting(std::string_view flag, const std::string& value) {
  const bool is_folder = (flag == "--model" || flag == "--adapter-path") && is_directory(value);
  return is_folder ? std::filesystem::canonical(value).string() : value;
}

}  // namespace

std::string describe_saved_prompt(const std::string& text, const std::string& model, const Flags& flags) {
  Json saved = Json::object({{"--model", lasting("--model", model)}});
  for (const std::string_view flag : kShapingFlags) {
    if (flags.given(flag)) saved.set(std::string(flag), lasting(flag, flags.value_of(flag)));
  }
  return Json::object({{"prompt", text}, {"flags", saved}}).dump();
}

std::string resume_saved_prompt(const std::string& path, Flags& flags) {
  const Json note = Json::parse(Model::prompt_cache_note(path), path);
  if (!note["prompt"].is_string()) fail("{} was not made by 'treadle cache-prompt'", path);
  const Json& saved = note["flags"];
  // A model is known by its contents, so another name for it is checked when it has loaded.
  if (!flags.given("--model")) flags.give("--model", saved["--model"].as_string());
  for (const std::string_view flag : kShapingFlags) {
    const Json& value = saved[flag];
    if (!flags.given(flag) && !value.is_null()) flags.give(flag, value.as_string());
    if (!flags.given(flag) || Json(lasting(flag, flags.value_of(flag))) == value) continue;
    fail("{} was made {} {}{}; leave the flag out, or make it again", path,
         value.is_null() ? "without" : "with", flag, value.is_null() ? "" : " " + value.dump());
  }
  return note["prompt"].as_string();
}

}  // namespace treadle
