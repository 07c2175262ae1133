// An input is a cache file or, if it starts with a brace, the description of one. Then it is given pages and
// checksums that fit, since no mutation would get past those.

#include "engine/cache_file.h"

#include <xxhash.h>

#include <algorithm>
#include <numeric>

#include "fuzz/harness/target.h"
#include "support/zip_files.h"
#include "treadle/model.h"

namespace treadle::fuzz {
namespace {

constexpr size_t kPreambleBytes = 32;
constexpr int64_t kLargestPage = 1 << 17;

/// It has full and sliding pages, or pages and states.
Model& model(bool recurrent) {
  const LoadOptions options{.device = "cpu", .threads = 1, .cache_limit = 4 << 20};
  static Model sliding_model = Model::load("tests/goldens/gemma3", options);
  static Model recurrent_model = Model::load("tests/goldens/lfm2", options);
  return recurrent ? recurrent_model : sliding_model;
}

std::vector<int32_t> tokens(size_t count) {
  std::vector<int32_t> ids(count);
  std::iota(ids.begin(), ids.end(), 1);
  return ids;
}

void append_with_checksum(std::string& file, std::string_view bytes) {
  const uint64_t checksum = XXH3_64bits_withSeed(bytes.data(), bytes.size(), file.size());
  file.append(bytes).append(bytes_of(checksum));
}

std::string file_of(std::string_view text, const Json& description) {
  const std::vector<int32_t> ids = tokens(std::clamp<int64_t>(description["tokens"].as_integer(), 0, 200));
  std::string header = "treadle kv\r\n" + bytes_of(uint32_t{1}, uint64_t{text.size()}, uint64_t{ids.size()});
  header += text;
  for (const int32_t id : ids) header += bytes_of(id);
  std::string file;
  append_with_checksum(file, header);
  for (const Json& item : description["items"].as_array()) {
    const int64_t bytes = item.as_array().empty() ? 0 : item.as_array().back().as_integer();
    if (bytes >= 0 && bytes <= kLargestPage) append_with_checksum(file, std::string(bytes, '\0'));
  }
  return file;
}

void run(std::string_view input) {
  if (!input.starts_with('{')) {
    read_cache_header(scratch_file("prompt.treadle-kv", input));
    return;
  }
  const Json description = Json::parse(input);
  Model& owner = model(description["recurrent"] == Json(true));
  owner.clear_cache();
  if (!owner.load_prompt_cache(scratch_file("prompt.treadle-kv", file_of(input, description)))) return;
  const Reply reply = owner.generate({.prompt = tokens(72), .max_tokens = 1});
  require(reply.usage.cached_tokens < 72, "a prompt's last token is read");
}

std::vector<std::string> seeds() {
  const std::string path = scratch_file("saved.treadle-kv", "");
  CacheFileWriter(path, {.note = "no pages", .tokens = tokens(3)}).commit(false);
  std::vector<std::string> all = {read_file(path)};
  for (const bool recurrent : {false, true}) {
    model(recurrent).clear_cache();
    model(recurrent).save_prompt_cache(path, {.prompt = tokens(70)});
    const std::string file = read_file(path);
    Json description = Json::parse(file.substr(kPreambleBytes, file.find("]]}") + 3 - kPreambleBytes));
    description.set("tokens", 70);
    description.set("recurrent", recurrent);
    all.push_back(description.dump());
  }
  return all;
}

const Registration kTarget({"cache_file", run, seeds, "weights pages key note items treadle \xFF\xFF\xFF\xFF",
                            300});

}  // namespace
}  // namespace treadle::fuzz
