// tests/oracle/test_grammar.py compares schemas and patterns with other implementations.

#include <random>

#include "core/error.h"
#include "support/support.h"
#include "text/grammar/matcher.h"
#include "text/grammar/token_index.h"
#include "text/tokenizer_files.h"

namespace treadle {
namespace {

constexpr int32_t kEnd = 256;
constexpr int32_t kControl = 257;

/// Each byte is its own id. Two special tokens follow, and then random runs of awkward pieces.
std::shared_ptr<const TokenIndex> test_tokens() {
  std::vector<std::string> texts(258);
  for (int byte = 0; byte < 256; ++byte) texts[byte] = static_cast<char>(byte);
  const std::vector<std::string> pieces = {"a",    "b",    "ab",  "Z",  " ", "1",           "\"",
                                           "\\",   "n",    "\n",  ",",  ":", "}",           "é",
                                           "\xC3", "\xA9", "\\u", "00", "<", "aaaaaaaaaaaa"};
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  while (texts.size() < 900) {
    std::string& text = texts.emplace_back();
    for (size_t count = 1 + random() % 4; count > 0; --count) text += pieces[random() % pieces.size()];
  }
  return std::make_shared<TokenIndex>(std::move(texts));
}

class Grammars : public testing::Test {
 protected:
  Matcher start(Rule root) { return {builder_.build(root), tokens_, {kEnd}}; }
  Matcher start(std::string_view schema) const {
    GrammarBuilder builder;
    return {builder.build(builder.json(Json::parse(schema))), tokens_, {kEnd}};
  }
  bool matches(std::string_view schema, std::string_view text) const {
    Matcher matcher = start(schema);
    return matcher.accept_text(text) && matcher.may_end();
  }

  /// Walks at random. Masks come from slices, tries and the cache; `accept` reads a token byte by byte.
  void expect_masks_agree(Matcher matcher) const {
    std::mt19937 random(2);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    for (size_t step = 0, taken = 0; step < 120; ++step) {
      const std::span<const uint32_t> mask = matcher.allowed();
      std::vector<int32_t> allowed;
      for (int32_t token = 0; token < tokens_->size(); ++token) {
        const bool accepted = matcher.accept(token);
        ASSERT_EQ(has_bit(mask, token), accepted) << tokens_->text_of(token) << " at step " << step;
        if (!accepted) continue;
        matcher.roll_back(1);
        allowed.push_back(token);
      }
      ASSERT_EQ(has_bit(mask, kEnd), matcher.may_end());
      matcher.accept(allowed[random() % allowed.size()]);
      if (++taken == 30 || matcher.finished()) matcher.roll_back(std::exchange(taken, 0));
    }
  }

  std::shared_ptr<const TokenIndex> tokens_ = test_tokens();
  GrammarBuilder builder_;
};

TEST_F(Grammars, AMaskHasExactlyTheTokensThatAreAccepted) {
  for (const char* schema : {
           R"({"type": "object"})",
           R"({"type": "string", "minLength": 4, "maxLength": 9})",
           R"({"type": "string", "minLength": 2, "maxLength": 90})",
           R"({"type": "string", "pattern": "^[a-zA-Z ]+$", "maxLength": 30})",
           R"({"type": "string", "pattern": "^(ab)*$|é", "minLength": 3, "maxLength": 7})",
           R"({"type": "string", "format": "email"})",
           R"({"type": "array", "items": {"anyOf": [{"enum": ["a", "ab", 1]}, {"maxLength": 2}]}})",
           R"({"type": "object", "properties": {"a": {"type": "integer"}, "ab": {"$ref": "#"}}})",
       }) {
    SCOPED_TRACE(schema);
    expect_masks_agree(start(schema));
  }
  const Rule call =
      builder_.sequence({builder_.regex("[a-z]{1,3}"), builder_.literal("ab"), builder_.text_through("<a"),
                         builder_.token(kControl), builder_.any_text()});
  expect_masks_agree(start(builder_.repeat(call, 1, 2)));
}

TEST_F(Grammars, SpecialTokensAreMatchedByIdAlone) {
  Matcher matcher = start(builder_.sequence({builder_.text_through("aab"), builder_.token(kControl)}));
  EXPECT_FALSE(matcher.accept(kControl));
  EXPECT_FALSE(matcher.accept_text("aab."));
  EXPECT_TRUE(matcher.accept_text("xaaab"));
  EXPECT_FALSE(matcher.accept(kEnd));
  EXPECT_TRUE(matcher.accept(kControl));
  EXPECT_FALSE(matcher.finished());
  EXPECT_TRUE(matcher.accept(kEnd));
  EXPECT_TRUE(matcher.finished());
}

TEST_F(Grammars, StringsAreWellFormed) {
  constexpr std::string_view kOne = R"({"type": "string", "maxLength": 1})";
  for (const char* text : {R"("\ud83d\ude00")", R"("\u0041")", R"("\/")", "\"😀\""})
    EXPECT_TRUE(matches(kOne, text)) << text;
  for (const char* text : {R"("\udc)", R"("\ud83d")", R"("\ud83d\u0)", R"("\x)", "\"\n", "\"\xC0",
                           "\"\xE0\x80", "\"\xED\xA0", "\"\xF4\x90", "\"\xC3\"", "\"a\\", "\"a\xC3"}) {
    EXPECT_FALSE(start(kOne).accept_text(text)) << text;
  }
}

TEST_F(Grammars, WhitespaceIsBounded) {
  EXPECT_TRUE(matches("{}", "{\n    \"k\": [\n        1\n    ]\n}"));
  EXPECT_FALSE(start("{}").accept_text("{\"k\":  "));
  EXPECT_FALSE(start("{}").accept_text("{\"k\":\n" + std::string(41, ' ')));
}

TEST_F(Grammars, BoundsAreCountedRatherThanUnrolled) {
  constexpr std::string_view kSchema =
      R"({"maxItems": 1000000000, "minItems": 2, "items": {"minLength": 70000, "maxLength": 70001}})";
  EXPECT_LT(memory_of(*builder_.build(builder_.json(Json::parse(kSchema)))), 100'000);
  for (const size_t length : {69'999, 70'000, 70'001, 70'002})
    EXPECT_EQ(matches(kSchema, "[1,\"" + std::string(length, 'x') + "\"]"), length / 2 == 35'000);
}

TEST_F(Grammars, AmbiguousRecursionDoesNotMultiplyStacks) {
  Matcher matcher = start(R"({"anyOf": [{"type": "array", "items": {"$ref": "#"}, "maxItems": 2},
                                        {"type": "array", "items": {"$ref": "#"}, "minItems": 1}]})");
  EXPECT_TRUE(matcher.accept_text(std::string(200, '[')));
  EXPECT_TRUE(matcher.accept_text(std::string(200, ']')));
  EXPECT_TRUE(matcher.may_end());
}

TEST_F(Grammars, DialectsHaveTheirOwnQuotesKeysAndConstants) {
  const Json schema = Json::parse(R"({"properties": {"a": {"type": "string"}, "b": {"type": "boolean"}}})");
  const JsonStyle style{builder_.literal("'"), "'", true, true, false};
  Matcher matcher = start(builder_.json(schema, "schema", style));
  EXPECT_FALSE(matcher.accept_text("{a:'it's"));
  EXPECT_TRUE(matcher.accept_text("{a:'\"\n',b:True,c:[None]}"));
  EXPECT_TRUE(matcher.may_end());
}

TEST_F(Grammars, TheFirstTokenOfATextLosesItsSentencePieceSpace) {
  Json file = sentencepiece_file();
  add_merge(file, "▁", "a");
  const Tokenizer tokenizer = load_file(file);
  const int32_t word = *tokenizer.id_of("▁a");
  Matcher matcher(builder_.build(builder_.literal("a a")),
                  std::make_shared<TokenIndex>(tokenizer, tokenizer.size()), {}, true);
  for (int count = 0; count < 2; ++count) {
    EXPECT_TRUE(has_bit(matcher.allowed(), word));
    EXPECT_TRUE(matcher.accept(word));
  }
  EXPECT_TRUE(matcher.finished());
}

TEST_F(Grammars, ARefusalNamesItsPlace) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"properties": {"a": {"items": {"contains": {}}}}})", "schema.properties.a.items.contains: "},
      {R"({"anyOf": [{}, {"pattern": "(a)\\1"}]})", "schema.anyOf[1].pattern: it has the escape \\1"},
      {R"({"$ref": "#/$defs/a", "$defs": {"a": {"format": "colour"}}})", "schema.$defs.a.format: "},
      {R"({"$ref": "#/$defs/a"})", "schema.$ref: there is nothing at"},
      {R"({"$ref": "other.json"})", "schema.$ref: only references within"},
      {R"({"anyOf": [{"$ref": "#"}, {}]})", "leads back to itself"},
      {R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", "schema.oneOf: "},
      {R"({"uniqueItems": true})", "schema.uniqueItems: "},
      {R"({"multipleOf": 0.1})", "schema.multipleOf: "},
      {R"({"minProperties": 2})", "schema.minProperties: "},
      {R"({"maxLength": -1})", "schema.maxLength: "},
      {R"({"type": "text"})", "schema.type: "},
      {R"({"items": 3})", "schema.items: "},
      {R"({"type": "integer", "minimum": 0.2, "maximum": 0.8})", "no output"},
      {R"({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]})", "no output"},
      {R"({"pattern": "^[ab]*a[ab]{40}$"})", "schema.pattern: it is too complex"},
      {R"({"pattern": "(((){9999}){9999}){9999}"})", "schema.pattern: it is too complex"},
      {R"({"pattern": "^(ab)*$", "minLength": 1000000000})", "too complex"},
  };
  for (const auto& one : cases) EXPECT_TRUE(fails_with([&] { start(one.first); }, {one.second}));
  EXPECT_TRUE(fails_with([&] { builder_.regex(std::string(100'000, '(')); }, {"nested too deeply"}));
}

TEST_F(Grammars, LongChainsAndProductsOfSchemasAreRefusedOrCompiled) {
  const auto chain = [](std::string_view link) {
    Json document = Json::object({{"$ref", "#/$defs/0"}});
    Json& definitions = document.set("$defs", Json::object({{"5000", true}}));
    for (int index = 0; index < 5000; ++index) {
      const Json next = Json::object({{"$ref", fmt::format("#/$defs/{}", index + 1)}});
      definitions.set(std::to_string(index), Json::object({{std::string(link), Json::array({next})}}));
    }
    return document.dump();
  };
  EXPECT_TRUE(matches(chain("prefixItems"), "[[[1]]]"));
  EXPECT_TRUE(fails_with([&] { start(chain("allOf")); }, {"nests too deeply"}));
  const Json fork = Json::parse(R"({"anyOf": [{"minItems": 1}, {"maxItems": 5}]})");
  EXPECT_TRUE(fails_with(
      [&] {
        start(Json::object({{"allOf", Json::Array(60, fork)}}).dump());
      },
      {"too complex"}));
}

}  // namespace
}  // namespace treadle
