#pragma once

#include <vector>

#include "text/grammar/lexeme.h"

namespace treadle {
namespace grammar {

struct Node {
  enum class Kind : uint8_t { lexeme, token, sequence, choice, repeat };

  Kind kind;
  std::vector<Rule> parts;
  int32_t id = 0;           ///< Of the lexeme or the token.
  Counts counts;            ///< Of a repeat.
  bool productive = false;  ///< Some output matches it.
};

}  // namespace grammar

struct Grammar {
  std::vector<grammar::Node> nodes;
  std::vector<grammar::Lexeme> lexemes;
  Rule root = 0;
  int64_t work = 0;  ///< What its schemas took to compile, in the units of a Budget.
};

}  // namespace treadle
