// An input is a tokenizer.json. Its own members "config", "special_map" and "sample" stand for the two other
// files and for a text to encode.

#include "text/tokenizer.h"

#include "core/error.h"
#include "core/file.h"
#include "fuzz/harness/target.h"

namespace treadle::fuzz {
namespace {

constexpr std::string_view kSample = " hi  there's 12 aaa<s>É\u0301 <|im_end|>\r\n😀";

/// Null if it is not JSON, which is for the tokenizer's own reader to find.
Json members_of(std::string_view input) {
  try {
    return Json::parse(input);
  } catch (const Error&) {
    return {};
  }
}

void run(std::string_view input) {
  const Json members = members_of(input);
  scratch_file("tokenizer.json", input);
  scratch_file("tokenizer_config.json", members["config"].dump());
  scratch_file("special_tokens_map.json", members["special_map"].dump());
  const Tokenizer tokenizer = Tokenizer::load(scratch_folder());

  const std::string text = (members["sample"].is_string() ? members["sample"].as_string() : "") + "\xC3";
  for (const MarkedText& marked : {MarkedText{text}, MarkedText{text, {{text.size() / 2, text.size()}}}}) {
    const std::vector<int32_t> ids = tokenizer.encode(marked, true);
    for (const int32_t id : ids) require(id >= 0 && id < tokenizer.size(), "ids are within the vocabulary");
    require_utf8(tokenizer.decode(ids, false), "a decoded text");
  }
}

std::vector<std::string> seeds() {
  Json golden = read_json_file("tests/goldens/llama/tokenizer.json");
  golden.set("config", Json::object({{"eos_token", "<|im_end|>"}}));
  golden.set("sample", kSample);
  std::vector<std::string> all = {golden.dump()};
  const Json small = Json::parse(R"({
      "model": {"type": "BPE", "unk_token": "?", "byte_fallback": true, "fuse_unk": true,
                "vocab": {"?": 0, "h": 1, "i": 2, "a": 3, "▁": 4, "hi": 5, "aa": 6, "▁hi": 7, "<0x0A>": 8, "Ġ": 9},
                "merges": ["h i", "a a", "▁ hi"]},
      "added_tokens": [{"content": "<s>", "special": true}, {"content": "there", "lstrip": true, "single_word": true}]})");
  for (const std::string& line : lines_of("tests/fuzz/seeds/tokenizer_parts.jsonl")) {
    Json file = small;
    const Json parts = Json::parse(line);
    for (const auto& [key, part] : parts.as_object()) file.set(key, part);
    file.set("sample", kSample);
    all.push_back(file.dump());
  }
  return all;
}

const Registration kTarget(
    {"tokenizer", run, seeds,
     R"(NFC NFD NFKC NFKD Lowercase StripAccents Whitespace WhitespaceSplit BertPreTokenizer Punctuation Fuse
        ByteLevel ByteFallback Sequence Removed Isolated MergedWithPrevious MergedWithNext Contiguous always first
        never ignore_merges continuing_subword_prefix end_of_word_suffix dropout normalized rstrip lstrip invert
        \p{L} \P{N} \p{Han} \s \S \w \b \h \x{10FFFF} \u0301 (?i: (?! (?<= (?> [^ && [:alpha:] {1,3} *+ +? | ( ) [ ] ^ $)",
     500});

}  // namespace
}  // namespace treadle::fuzz
