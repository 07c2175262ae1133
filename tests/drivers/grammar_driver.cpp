// Answers a line of JSON with a line of JSON, for the oracle tests. A line gives a "schema" or a "regex",
// "texts" to judge and a number of random "walks" to take.

#include <iostream>
#include <random>

#include "core/error.h"
#include "text/grammar/matcher.h"
#include "text/grammar/token_index.h"

namespace treadle {
namespace {

constexpr int32_t kEnd = 0;
constexpr int kLongestWalk = 600;

std::shared_ptr<const TokenIndex> make_tokens() {
  std::vector<std::string> texts = {"",     "\",",  "\":", "\"}",  "{\"", "\"]",  "\": \"",
                                    "},",   "],",   "\\u", "d83",  "\\n", "true", "ab",
                                    " the", "abc1", "é",   "日本", "00",  ".5"};
  for (int byte = 0; byte < 256; ++byte) texts.emplace_back(1, static_cast<char>(byte));
  return std::make_shared<TokenIndex>(std::move(texts));
}

/// Null if the walk grows too long. It leans towards tokens that close something.
Json walk(Matcher matcher, const TokenIndex& tokens, std::mt19937& random) {
  std::string text;
  for (int step = 0; step < kLongestWalk; ++step) {
    const std::span<const uint32_t> mask = matcher.allowed();
    std::vector<int32_t> choices;
    for (int32_t token = 0; token < tokens.size(); ++token) {
      const bool closes = tokens.text_of(token).find_first_of("\"]},") == 0;
      if (has_bit(mask, token)) choices.insert(choices.end(), closes ? 4 : 1, token);
    }
    const int32_t token = choices[random() % choices.size()];
    if (!matcher.accept(token)) fail(ErrorKind::internal, "token {} is allowed but not accepted", token);
    if (token == kEnd) return text;
    text += tokens.text_of(token);
  }
  return nullptr;
}

Json answer(const Json& question, const std::shared_ptr<const TokenIndex>& tokens, std::mt19937& random) {
  GrammarBuilder builder;
  const Json* regex = question.find("regex");
  const auto grammar =
      builder.build(regex != nullptr ? builder.regex(regex->as_string()) : builder.json(question["schema"]));
  Json verdicts = Json::array();
  for (const Json& text : question["texts"].as_array()) {
    Matcher matcher(grammar, tokens, {kEnd});
    verdicts.push_back(matcher.accept_text(text.as_string()) && matcher.may_end());
  }
  Json walks = Json::array();
  for (int count = 0; count < question["walks"].as_integer(); ++count) {
    Json text = walk(Matcher(grammar, tokens, {kEnd}), *tokens, random);
    if (!text.is_null()) walks.push_back(std::move(text));
  }
  return Json::object({{"verdicts", verdicts}, {"walks", walks}});
}

}  // namespace
}  // namespace treadle

int main() {
  using treadle::Json;
  const auto tokens = treadle::make_tokens();
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the walks are meant to repeat
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << treadle::answer(Json::parse(line), tokens, random).dump() << '\n';
    } catch (const treadle::Error& error) {
      std::cout << Json::object({{"error", error.what()}}).dump() << '\n';
    }
  }
}
