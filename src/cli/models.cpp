#include <algorithm>
#include <cstdlib>

#include "checkpoint/hub.h"
#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/completions.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/json.h"
#include "core/system.h"

namespace treadle {
namespace {

void list(const HubSettings& hub, bool as_json) {
  const std::vector<CachedModel> models = cached_models(hub);
  Json entries = Json::array();
  std::string table;
  size_t width = 0;
  uint64_t total = 0;
  for (const CachedModel& model : models) width = std::max(width, model.id.size());
  for (const auto& [id, bytes, folder] : models) {
    entries.push_back(
        Json::object({{"id", id}, {"bytes", bytes}, {"folder", folder.empty() ? Json() : folder}}));
    table += fmt::format("{:<{}}  {:>9}{}\n", id, width, format_bytes(bytes),
                         folder.empty() ? "  incomplete" : "");
    total += bytes;
  }
  table += fmt::format("{} in {}\n", models.empty() ? "No models" : format_bytes(total), hub.cache);
  print(as_json ? entries.dump(2) + "\n" : table);
}

void pull(const HubSettings& hub, std::span<const std::string> ids) {
  const auto show = show_downloads();
  const auto on_progress = [&](const DownloadProgress& now) { show(now.file, now.done, now.total); };
  for (const std::string& id : ids) print(pull_model(id, hub, on_progress) + "\n");
}

/// Removes nothing unless it knows all of the ids.
void remove(const HubSettings& hub, std::span<const std::string> ids) {
  const std::vector<CachedModel> models = cached_models(hub);
  std::vector<std::string> known;
  for (const CachedModel& model : models) known.push_back(model.id);
  for (const std::string& id : ids) {
    if (std::ranges::count(known, id) == 0)
      fail("{} is not in {}; {}", id, hub.cache, suggestion(id, known, "see 'treadle models list'"));
  }
  for (const CachedModel& model : models) {
    if (std::ranges::count(ids, model.id) == 0) continue;
    remove_cached_model(model.id, hub);
    print(fmt::format("Removed {} ({})\n", model.id, format_bytes(model.bytes)));
  }
}

}  // namespace

int run_models(Arguments arguments) {
  const std::vector<std::string> actions = {"list", "pull", "remove"};
  std::vector<std::string> words;
  bool as_json = false;
  Flags flags("models",
              "Looks after the Hugging Face cache, which other programs share.\n\n"
              "  list          Show its models, and whether any is incomplete (the default)\n"
              "  pull ID...    Download models or bring them up to date, and print their folders\n"
              "  remove ID...  Delete all of their files",
              "  treadle models list\n  treadle models pull HuggingFaceTB/SmolLM2-135M-Instruct\n"
              "  treadle models remove HuggingFaceTB/SmolLM2-135M-Instruct\n");
  flags.add_operands("list|pull|remove [ID...]", words,
                     [&] { return words.empty() ? actions : cached_model_ids(); });
  flags.section("Flags");
  flags.add("--json", as_json, "List as JSON");
  if (!flags.parse(arguments)) return 0;

  if (words.empty()) words = {"list"};
  const std::string& action = words[0];
  const std::span ids = std::span(words).subspan(1);
  if (std::ranges::count(actions, action) == 0)
    fail("'treadle models' cannot '{}'; {}", action, suggestion(action, actions, "use list, pull or remove"));
  if (action == "list" && !ids.empty()) fail("'treadle models list' takes no argument '{}'", ids[0]);
  if (action != "list" && ids.empty()) fail("give the hub id of a model to {}, such as owner/name", action);
  if (action != "list" && as_json) fail("--json has no effect with {}", action);

  const HubSettings hub = HubSettings::from_environment(std::getenv);
  if (action == "list") list(hub, as_json);
  if (action == "pull") pull(hub, ids);
  if (action == "remove") remove(hub, ids);
  return 0;
}

}  // namespace treadle
