#pragma once

#include <map>
#include <span>

#include "text/grammar/grammar.h"
#include "text/reply/tool_format.h"
#include "text/reply/tools.h"

namespace treadle {

class Tokenizer;

/// A stretch of markup: plain text, or one special token, which no text in a grammar matches.
struct MarkupPiece {
  std::string_view text;
  int32_t token = -1;
};

std::vector<MarkupPiece> split_markup(std::string_view markup, const Tokenizer& tokenizer);

/// Adds the rules for tool calls to a grammar.
class CallGrammar {
 public:
  /// A strict tool's arguments follow its schema. Those of another do if `tries_all_schemas` is set and the
  /// schema is supported. With a name, only that tool can be called. The arguments must outlive this object.
  struct Settings {
    const std::vector<Tool>& tools;
    std::string_view only_name;
    bool tries_all_schemas;
    bool parallel;
  };

  CallGrammar(GrammarBuilder& builder, const Tokenizer& tokenizer, std::span<const int32_t> end_tokens,
              Settings settings)
      : builder_(builder), tokenizer_(tokenizer), end_tokens_(end_tokens), settings_(settings) {}

  /// One or more calls, from the opener to the end of the turn.
  Rule calls(const ToolFormat& format);
  /// Stops short of an end token, which comes wherever the grammar ends.
  Rule markup(std::string_view text);

 private:
  struct Parameter {
    std::string_view name;
    const Json& schema;
    std::string path;
    bool is_required;
  };

  Rule call(const ToolFormat& format, size_t tool);
  Rule header(const ToolFormat& format);
  Rule arguments(const ToolFormat& format, size_t tool);
  Rule schema_arguments(const ToolFormat& format, const Json& root, const std::string& path);
  Rule any_arguments(const ToolFormat& format);
  Rule tagged(const ToolFormat& format, Rule key, const Json& schema, const Json& root,
              const std::string& path);
  Rule keywords(const std::vector<Parameter>& parameters, const Json& root);
  JsonStyle style_of(const ToolFormat& format);
  static std::vector<Parameter> parameters_of(const Json& root, const std::string& path);

  GrammarBuilder& builder_;
  const Tokenizer& tokenizer_;
  std::span<const int32_t> end_tokens_;
  Settings settings_;
  std::map<size_t, Rule> json_arguments_;  ///< By tool. Formats of one name often share them.
};

}  // namespace treadle
