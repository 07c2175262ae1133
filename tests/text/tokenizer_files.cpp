#include "tokenizer_files.h"

#include <fmt/core.h>

#include "core/file.h"
#include "support/support.h"
#include "text/tokenizer/byte_alphabet.h"

namespace treadle {
namespace {

Json file_with(std::string_view components, std::string (*spell_byte)(int)) {
  Json file = Json::parse(components);
  Json vocab;
  for (int byte = 0; byte < 256; ++byte) vocab.set(spell_byte(byte), byte);
  vocab.set("<s>", 256);
  vocab.set("</s>", 257);
  file.find("model")->set("vocab", vocab);
  file.set("added_tokens", Json::parse(R"([
      {"content": "<s>", "special": true}, {"content": "</s>", "special": true},
      {"content": "<think>", "normalized": false}, {"content": "<|user|>", "normalized": false}])"));
  file.set("post_processor", Json::parse(R"({"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
      "special_tokens": {"<s>": {"ids": [256]}}})"));
  return file;
}

}  // namespace

Json byte_level_file() {
  Json file = file_with(
      R"({
      "model": {"type": "BPE", "merges": [], "ignore_merges": true},
      "normalizer": {"type": "NFC"},
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
      "decoder": {"type": "ByteLevel"}})",
      [](int byte) { return tokenizer::to_byte_alphabet(std::string(1, static_cast<char>(byte))); });
  add_merge(file, "h", "i");
  add_merge(file, "Ġ", "hi");
  add_merge(file, "a", "a");
  return file;
}

Json sentencepiece_file() {
  Json file = file_with(R"({
      "model": {"type": "BPE", "merges": [], "byte_fallback": true},
      "normalizer": {"type": "Sequence", "normalizers": [
          {"type": "Prepend", "prepend": "▁"},
          {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
      "decoder": {"type": "Sequence", "decoders": [
          {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
          {"type": "ByteFallback"}, {"type": "Fuse"},
          {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}})",
                        [](int byte) { return fmt::format("<0x{:02X}>", byte); });
  add_merge(file, "h", "i");
  add_merge(file, "▁", "hi");
  add_merge(file, "a", "a");
  return file;
}

void add_merge(Json& file, std::string_view left, std::string_view right) {
  Json& model = *file.find("model");
  Json& vocab = *model.find("vocab");
  for (const std::string& token : {std::string(left), std::string(right), fmt::format("{}{}", left, right)}) {
    if (vocab.find(token) == nullptr) vocab.set(token, vocab.as_object().size());
  }
  model.find("merges")->push_back(Json::array({left, right}));
}

Tokenizer load_files(std::initializer_list<Json::Member> files) {
  const TemporaryFolder folder;
  for (const auto& [name, document] : files) write_file(folder / name, document.dump());
  return Tokenizer::load(folder.path());
}

Tokenizer load_file(const Json& file) {
  return load_files({{"tokenizer.json", file}});
}

}  // namespace treadle
