#include "text/grammar/grammar.h"

#include <algorithm>

#include "text/grammar/nodes.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema_compiler.h"

namespace treadle {

using grammar::Budget;
using grammar::Dfa;
using grammar::Node;
using grammar::Spelling;

namespace {

// Each tool brings a schema, so a budget for each would not bound a request. Once the shared one is spent
// there is still enough for the plain schema that stands in for a tool's that is not strict.
constexpr int64_t kWorkOfAllSchemas = 4 * Budget::kUsual;
constexpr int64_t kWorkOfPlainSchema = 50'000;

/// Works upwards from the leaves, so a rule that could only recurse for ever stays unmarked.
void mark_productive(Grammar& whole) {
  std::vector<std::vector<Rule>> users(whole.nodes.size());
  std::vector<size_t> awaited(whole.nodes.size(), 1);
  std::vector<Rule> ready;
  for (Rule rule = 0; rule < std::ssize(whole.nodes); ++rule) {
    const Node& node = whole.nodes[rule];
    for (const Rule part : node.parts) users[part].push_back(rule);
    if (node.kind == Node::Kind::sequence) awaited[rule] = node.parts.size();
    if (node.kind == Node::Kind::token || (node.kind == Node::Kind::repeat && node.counts.least == 0) ||
        (node.kind == Node::Kind::lexeme && !whole.lexemes[node.id].empty())) {
      awaited[rule] = 0;
    }
    if (awaited[rule] == 0) ready.push_back(rule);
  }
  for (size_t index = 0; index < ready.size(); ++index) {
    whole.nodes[ready[index]].productive = true;
    for (const Rule user : users[ready[index]]) {
      if (awaited[user] > 0 && --awaited[user] == 0) ready.push_back(user);
    }
  }
}

}  // namespace

size_t memory_of(const Grammar& whole) {
  size_t bytes = 0;
  for (const Node& node : whole.nodes) bytes += sizeof(Node) + node.parts.size() * sizeof(Rule);
  for (const grammar::Lexeme& lexeme : whole.lexemes) bytes += lexeme.memory();
  return bytes;
}

GrammarBuilder::GrammarBuilder() : grammar_(std::make_unique<Grammar>()) {}
GrammarBuilder::~GrammarBuilder() = default;

Rule GrammarBuilder::add(Node node) {
  grammar_->nodes.push_back(std::move(node));
  return static_cast<Rule>(grammar_->nodes.size() - 1);
}

Rule GrammarBuilder::lexeme(grammar::Lexeme lexeme) {
  grammar_->lexemes.push_back(std::move(lexeme));
  return add({.kind = Node::Kind::lexeme, .id = static_cast<int32_t>(grammar_->lexemes.size() - 1)});
}

Rule GrammarBuilder::literal(std::string_view text) {
  return one_of({text});
}

Rule GrammarBuilder::one_of(const std::vector<std::string_view>& texts) {
  Budget budget;
  return lexeme({Dfa::words(texts, budget), Spelling::bare, {}, budget});
}

Rule GrammarBuilder::token(int32_t id) {
  return add({.kind = Node::Kind::token, .id = id});
}

Rule GrammarBuilder::sequence(std::vector<Rule> parts) {
  return add({Node::Kind::sequence, std::move(parts)});
}

Rule GrammarBuilder::choice(std::vector<Rule> options) {
  return add({Node::Kind::choice, std::move(options)});
}

Rule GrammarBuilder::repeat(Rule part, int32_t least, int32_t most) {
  if (least > most) return choice({});
  return add({.kind = Node::Kind::repeat, .parts = {part}, .counts = {least, most}});
}

Rule GrammarBuilder::whitespace() {
  if (!whitespace_) whitespace_ = regex(R"(( |\n[ \t]{0,40})?)");
  return *whitespace_;
}

Rule GrammarBuilder::any_text() {
  Budget budget;
  return lexeme({Dfa::any_text(), Spelling::bare, {}, budget});
}

Rule GrammarBuilder::text_through(std::string_view terminator) {
  Budget budget;
  Dfa dfa = Dfa::containing(terminator, budget);
  for (Dfa::State& state : dfa.states) {
    if (state.accepting) state.edges.clear();
  }
  return lexeme({std::move(dfa), Spelling::bare, {}, budget});
}

Rule GrammarBuilder::regex(std::string_view pattern) {
  Budget budget;
  return lexeme({compile_regex(pattern, grammar::Anchoring::whole, budget), Spelling::bare, {}, budget});
}

Rule GrammarBuilder::json(const Json& schema, std::string_view path, const JsonStyle& style) {
  return json(schema, schema, path, style);
}

Rule GrammarBuilder::json(const Json& schema, const Json& root, std::string_view path,
                          const JsonStyle& style) {
  const int64_t allowed = std::clamp(kWorkOfAllSchemas - grammar_->work, kWorkOfPlainSchema, Budget::kUsual);
  Budget budget(allowed);
  const auto charge = [&] { grammar_->work += allowed - budget.left(); };
  try {
    const Rule rule = grammar::compile_schema(*this, schema, root, path, style, budget);
    charge();
    return rule;
  } catch (const Error& error) {
    charge();
    if (budget.left() >= 0 || allowed == Budget::kUsual) throw;
    fail("{}: it and the schemas before it are too complex to enforce together; simplify them", path);
  }
}

void GrammarBuilder::define(Rule declared, Rule definition) {
  grammar_->nodes[declared].parts = {definition};
}

std::shared_ptr<const Grammar> GrammarBuilder::build(Rule root, std::string_view name) {
  grammar_->root = root;
  mark_productive(*grammar_);
  if (!grammar_->nodes[root].productive) fail("{}: no output can satisfy it", name);
  return std::move(grammar_);
}

}  // namespace treadle
