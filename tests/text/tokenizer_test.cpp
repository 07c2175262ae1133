#include "text/tokenizer.h"

#include <algorithm>
#include <random>
#include <thread>

#include "core/error.h"
#include "core/file.h"
#include "core/utf8.h"
#include "support/support.h"
#include "tokenizer_files.h"

namespace treadle {
namespace {

using Ids = std::vector<int32_t>;

constexpr int32_t kBos = 256;
constexpr int32_t kEos = 257;

Ids ids_of(const Tokenizer& tokenizer, std::initializer_list<std::string_view> tokens) {
  Ids ids;
  for (const std::string_view token : tokens) ids.push_back(tokenizer.id_of(token).value());
  return ids;
}

/// Square brackets enclose the untrusted parts.
MarkedText marked(std::string_view notation) {
  MarkedText result;
  for (const char byte : notation) {
    if (byte == '[') {
      result.untrusted.push_back({result.text.size(), 0});
    } else if (byte == ']') {
      result.untrusted.back().end = result.text.size();
    } else {
      result.text += byte;
    }
  }
  return result;
}

int count_of(const Tokenizer& tokenizer, std::string_view token, std::string_view notation) {
  return static_cast<int>(
      std::ranges::count(tokenizer.encode(marked(notation), false), tokenizer.id_of(token)));
}

Json with(Json file, const std::string& key, std::string_view component) {
  file.set(key, Json::parse(component));
  return file;
}

Json splitting_by(std::string_view regex) {
  Json file = with(byte_level_file(), "pre_tokenizer", R"({"type": "Sequence", "pretokenizers": [
      {"type": "Split", "behavior": "Isolated"},
      {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]})");
  file.find("pre_tokenizer")
      ->find("pretokenizers")
      ->as_array()[0]
      .set("pattern", Json::object({{"Regex", regex}}));
  return file;
}

TEST(Tokenizer, EncodesByteLevelText) {
  const Tokenizer tokenizer = load_file(byte_level_file());
  EXPECT_EQ(tokenizer.encode("hi hi aaa</s>", false),
            ids_of(tokenizer, {"hi", "Ġhi", "Ġ", "aa", "a", "</s>"}));
  EXPECT_EQ(tokenizer.encode("e\u0301", false), (Ids{0xC3, 0xA9}));
  EXPECT_EQ(tokenizer.encode("", false), Ids{});
}

TEST(Tokenizer, EncodesSentencePieceTextWithByteFallback) {
  const Tokenizer tokenizer = load_file(sentencepiece_file());
  const Ids ids = tokenizer.encode("hi hié", true);
  EXPECT_EQ(ids, ids_of(tokenizer, {"<s>", "▁hi", "▁hi", "<0xC3>", "<0xA9>"}));
  EXPECT_EQ(tokenizer.decode(ids, true), "hi hié");
  EXPECT_EQ(tokenizer.decode(ids, false), "<s> hi hié");
}

TEST(Tokenizer, NeverDoublesBos) {
  const Tokenizer tokenizer = load_file(byte_level_file());
  EXPECT_EQ(tokenizer.encode("x", true), (Ids{kBos, 'x'}));
  EXPECT_EQ(tokenizer.encode("<s>x", true), (Ids{kBos, 'x'}));
  EXPECT_EQ(tokenizer.encode(marked("<s>[x]"), true), (Ids{kBos, 'x'}));
  EXPECT_EQ(tokenizer.encode(marked("[<s>]"), true), (Ids{kBos, '<', 's', '>'}));
}

TEST(Tokenizer, DescribesTokens) {
  const Tokenizer tokenizer = load_file(byte_level_file());
  EXPECT_EQ(tokenizer.size(), 263);
  EXPECT_EQ(tokenizer.id_of("<|user|>"), 262);
  EXPECT_EQ(tokenizer.id_of("absent"), std::nullopt);
  EXPECT_EQ(tokenizer.bytes_of(*tokenizer.id_of("Ġhi")), " hi");
  EXPECT_EQ(tokenizer.bytes_of(0xF0), "\xF0");
  EXPECT_TRUE(tokenizer.is_special(kEos));
  for (const int32_t outside : {-1, 263, 1 << 30}) {
    EXPECT_EQ(tokenizer.bytes_of(outside), "");
    EXPECT_FALSE(tokenizer.is_special(outside));
  }
}

TEST(Tokenizer, TakesRolesFromTheModelOnlyWhereNoTokenizerFileMentionsThem) {
  const Tokenizer tokenizer =
      load_files({{"tokenizer.json", byte_level_file()},
                  {"tokenizer_config.json", Json::object({{"bos_token", nullptr}})},
                  {"config.json", Json::object({{"bos_token_id", kBos}, {"eos_token_id", kEos}})}});
  EXPECT_EQ(tokenizer.bos_id(), std::nullopt);
  EXPECT_EQ(tokenizer.eos_id(), kEos);
}

TEST(Tokenizer, KeepsEverySpaceWhenAskedToCleanUp) {
  const Tokenizer tokenizer =
      load_files({{"tokenizer.json", byte_level_file()},
                  {"tokenizer_config.json", Json::object({{"clean_up_tokenization_spaces", true}})}});
  const std::string text = "x = a ? b : c ; cd ./src";
  EXPECT_EQ(tokenizer.decode(tokenizer.encode(text, false), false), text);
}

TEST(Tokenizer, UntrustedBytesSpellNoControlToken) {
  for (const Json& file : {byte_level_file(), sentencepiece_file()}) {
    const Tokenizer tokenizer = load_file(file);
    for (const std::string_view text : {"[</s>]", "[<]/s>", "</s[>]", "<[/]s>", "[\xFF\xFF</s>]"}) {
      EXPECT_EQ(count_of(tokenizer, "</s>", text), 0) << text;
    }
    EXPECT_EQ(count_of(tokenizer, "</s>", "[\xFF</s>]</s>[</s>]"), 1);
    EXPECT_EQ(count_of(tokenizer, "<|user|>", "<|user|>[<|user|>]"), 1);
    EXPECT_EQ(tokenizer.decode(tokenizer.encode(marked("hi [</s>]"), false), true), "hi </s>");
  }
}

TEST(Tokenizer, MarksChangeNothingElse) {
  for (const Json& file : {byte_level_file(), sentencepiece_file()}) {
    const Tokenizer tokenizer = load_file(file);
    const MarkedText text = marked("<s>h[i h]i e[\u0301<think>]</s>");
    EXPECT_EQ(tokenizer.encode(text, true), tokenizer.encode(text.text, true));
  }
}

TEST(Tokenizer, MarksFollowTextThroughNormalisation) {
  const Json file = with(byte_level_file(), "added_tokens",
                         R"([{"content": "</s>", "special": true, "normalized": true}])");
  const Tokenizer tokenizer = load_file(with(file, "normalizer", R"({"type": "NFKC"})"));
  EXPECT_EQ(count_of(tokenizer, "</s>", "＜/s＞"), 1);
  EXPECT_EQ(count_of(tokenizer, "</s>", "[＜]/s>"), 0);
  EXPECT_EQ(count_of(tokenizer, "</s>", "ＡＢＣ[</s>]"), 0);
  EXPECT_EQ(count_of(tokenizer, "</s>", "[ＡＢＣ]</s>[ＡＢＣ]"), 1);
}

TEST(Tokenizer, MergesDoNotRebuildAnUntrustedControlToken) {
  Json file = splitting_by(".+");
  add_merge(file, "<", "s");
  add_merge(file, "<s", ">");
  const Tokenizer tokenizer = load_file(file);
  EXPECT_EQ(tokenizer.encode(marked("[<s>]"), false), ids_of(tokenizer, {"<s", ">"}));
}

TEST(Tokenizer, ReadsInvalidUtf8AsReplacementCharacters) {
  const Tokenizer tokenizer = load_file(with(byte_level_file(), "normalizer", "null"));
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    std::string bytes(random() % 16, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    EXPECT_EQ(tokenizer.decode(tokenizer.encode(bytes, false), false), repair_utf8(bytes));
  }
}

TEST(Tokenizer, HandlesAMegabyteOfOneThing) {
  for (const Json& file :
       {byte_level_file(), sentencepiece_file(), splitting_by(R"([\p{L}&&[^\p{Han}]]+|\s*[\r\n]+|\s+$)")}) {
    const Tokenizer tokenizer = load_file(file);
    for (const std::string_view unit : {"a", " ", "\u0323\u0301"}) {
      std::string text;
      while (text.size() < 1'000'000) text += unit;
      text += "!";
      EXPECT_EQ(tokenizer.decode(tokenizer.encode(text, false), false).size(), text.size());
    }
  }
}

TEST(Tokenizer, ServesThreadsAtOnce) {
  const Tokenizer tokenizer = load_file(byte_level_file());
  const std::string text = "hi aaa, é 123<think>";
  const Ids expected = tokenizer.encode(text, true);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&] {
      for (int i = 0; i < 500; ++i) EXPECT_EQ(tokenizer.encode(text, true), expected);
    });
  }
}

TEST(Tokenizer, LoadsOrRefusesADamagedFile) {
  const TemporaryFolder folder;
  const auto load = [&](const std::string& text) {
    write_file(folder / "tokenizer.json", text);
    return Tokenizer::load(folder.path());
  };
  const std::string whole = splitting_by(R"((?i:'s)|[^\s\p{L}&&[a-z]]{1,3}+|\x{41})").dump();
  EXPECT_EQ(load("\uFEFF " + whole + "\n").size(), 263);
  std::mt19937 random(1);
  for (size_t at = 0; at < whole.size(); at += 7) {
    EXPECT_TRUE(fails_with([&] { load(whole.substr(0, at)); }, {"tokenizer.json: invalid JSON at line 1"}))
        << at;
    std::string altered = whole;
    altered[at] = "\"\\[]{},: 0\xFF"[random() % 11];
    try {
      load(altered).encode("hi é<s>", true);
    } catch (const Error& error) {
      EXPECT_NE(std::string_view(error.what()).find("tokenizer.json"), std::string_view::npos)
          << error.what();
    }
  }
}

TEST(Tokenizer, NamesTheFileAndFieldThatAreWrong) {
  const struct {
    std::string key;
    std::string_view component;
    std::string_view message;
  } cases[] = {
      {"model", "null", "model.type: expected a string but found nothing"},
      {"model", R"({"type": "Unigram"})", R"(model.type: "Unigram" is not supported)"},
      {"model", R"({"type": "BPE", "dropout": 0.1})", "model.dropout"},
      {"model", R"({"vocab": {"a": -1}, "merges": []})", R"(model.vocab: the id of "a" is not an integer)"},
      {"model", R"({"vocab": {"a": 0, "b": 0}, "merges": []})", R"("a" and "b" both have id 0)"},
      {"model", R"({"vocab": {"a": 0}, "merges": ["a a"]})",
       R"(model.merges[0]: "aa" is not in the vocabulary)"},
      {"model", R"({"vocab": {"a": 0}, "merges": [["a"]]})", "model.merges[0]: expected two tokens"},
      {"added_tokens", R"([{"id": 3}])", "added_tokens[0].content"},
      {"normalizer", R"({"type": "Sequence", "normalizers": [{"type": "Nmt"}]})",
       "normalizer.normalizers[0].type"},
      {"pre_tokenizer", R"({"type": "Split", "pattern": {"Regex": "(a"}})", "pre_tokenizer.pattern.Regex"},
      {"pre_tokenizer", R"({"type": "Split", "pattern": {"Regex": "[a\\"}})", "pre_tokenizer.pattern.Regex"},
      {"pre_tokenizer", R"({"type": "Punctuation", "behavior": "Lost"})", "pre_tokenizer.behavior"},
      {"decoder", R"({"type": "CTC"})", "decoder.type"},
      {"post_processor", R"({"type": "BertProcessing", "cls": ["x", 999], "sep": ["x", 1]})",
       "post_processor.cls[1]: no token has id 999"},
  };
  for (const auto& wrong : cases) {
    EXPECT_TRUE(fails_with([&] { load_file(with(byte_level_file(), wrong.key, wrong.component)); },
                           {"tokenizer.json", wrong.message}));
  }
  EXPECT_TRUE(fails_with([] { load_files({}); }, {"has no tokenizer.json"}));
  const Json config = Json::object({{"eos_token", 2}});
  EXPECT_TRUE(fails_with(
      [&] {
        load_files({{"tokenizer.json", byte_level_file()}, {"tokenizer_config.json", config}});
      },
      {"tokenizer_config.json: eos_token"}));
}

}  // namespace
}  // namespace treadle
