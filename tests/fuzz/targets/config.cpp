// The configs of every family, tower and drafter. An input names a test folder under "folder", whose weights
// it is paired with, and has the JSON files under their names.

#include <algorithm>
#include <filesystem>

#include "core/error.h"
#include "core/file.h"
#include "fuzz/harness/target.h"
#include "treadle/model.h"

namespace treadle::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfigs[] = {"config.json", "generation_config.json", "preprocessor_config.json",
                                         "processor_config.json"};

const std::vector<std::string>& test_folders() {
  static const std::vector<std::string> kFolders = [] {
    std::vector<std::string> folders;
    for (const char* parent :
         {"tests/goldens", "tests/media_goldens", "tests/drafters", "tests/models/speech"}) {
      for (const fs::path config : find_files(parent, {"/config.json"}))
        folders.push_back(config.parent_path());
    }
    return folders;
  }();
  return kFolders;
}

/// Makes a folder with the input's configs, and links to the rest of the test folder.
std::string lay_out(const Json& input, const std::string& original) {
  const fs::path name = fs::path("models") / original;
  const fs::path folder = scratch_folder() / name;
  if (fs::create_directories(folder)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(original))
      fs::create_symlink(fs::absolute(entry), folder / entry.path().filename());
  }
  for (const std::string_view config : kConfigs) {
    fs::remove(folder / config);
    if (const Json* contents = input.find(config)) scratch_file((name / config).native(), contents->dump());
  }
  return folder;
}

/// A drafter's folder is named after its target.
std::string target_of(const std::string& drafter) {
  const std::string name = fs::path(drafter).filename();
  return "tests/goldens/" + name.substr(0, name.find('-'));
}

Request request_for(const ModelInfo& info, const std::string& original) {
  if (!info.takes_images) return {.prompt = std::vector<int32_t>{1, 2, 3}, .max_tokens = 3};
  std::vector<Media> media = {Media::from_file(Media::Kind::image, original + "/image2.png")};
  if (info.takes_audio)
    media.push_back(Media::from_file(Media::Kind::audio, "tests/media_goldens/gemma4/clip1.flac"));
  return {.prompt = Chat().add("user", "Hi", media), .max_tokens = 2};
}

void run(std::string_view text) {
  const Json input = Json::parse(text);
  const std::string& original = input["folder"].as_string();
  if (std::ranges::count(test_folders(), original) == 0) fail("there is no such test folder");
  std::string folder = lay_out(input, original);
  LoadOptions options{
      .device = "cpu", .threads = 1, .prefill_step_size = 64, .max_sequences = 1, .memory_limit = 256 << 20};
  if (original.starts_with("tests/drafters"))
    options.draft_model = std::exchange(folder, target_of(original));

  // What has passed the checks must also run.
  Model model = Model::load(folder, options);
  if (original.starts_with("tests/models/speech")) return;
  try {
    model.generate(request_for(model.info(), original));
  } catch (const Error& error) {
    // A scale may be valid and yet overflow these weights.
    if (std::string_view(error.what()).find("logits are not finite") == std::string_view::npos) throw;
  }
}

std::vector<std::string> seeds() {
  std::vector<std::string> all;
  for (const std::string& folder : test_folders()) {
    Json input = Json::object({{"folder", folder}});
    for (const std::string_view config : kConfigs) {
      const std::string path = fmt::format("{}/{}", folder, config);
      if (path_exists(path)) input.set(std::string(config), read_json_file(path));
    }
    all.push_back(input.dump());
  }
  return all;
}

const Registration kTarget(
    {"config", run, seeds,
     R"(head_dim sliding_window layer_types rope_scaling rope_parameters rope_theta partial_rotary_factor factor
        yarn llama3 linear longrope dynamic original_max_position_embeddings max_position_embeddings mrope_section
        text_config quantization quantization_config quant_method awq gptq fp8 compressed-tensors bits group_size
        mode mxfp4 eos_token_id temperature top_k top_p repetition_penalty min_pixels max_pixels size resample)",
     200});

}  // namespace
}  // namespace treadle::fuzz
