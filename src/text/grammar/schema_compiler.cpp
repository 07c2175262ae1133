#include "text/grammar/schema_compiler.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "text/grammar/formats.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema.h"

namespace treadle::grammar {
namespace {

/// The strings that some demands allow.
struct Strings {
  std::optional<Dfa> dfa;  ///< Empty for all.
  Counts lengths;

  void restrict(Dfa other, Budget& budget) {
    dfa = dfa ? combine(*dfa, Combination::both, other, budget) : std::move(other);
  }

  bool contains(std::string_view text) const {
    const auto length = std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
    return length >= lengths.least && length <= lengths.most && (!dfa || dfa->matches(text));
  }
};

struct Member {
  Rule rule;
  bool required;
};

class Compiler {
 public:
  Compiler(GrammarBuilder& builder, const Schema& schema, const JsonStyle& style, Budget& budget)
      : builder_(builder),
        schema_(schema),
        style_(style),
        budget_(budget),
        nothing_(builder.choice({})),
        empty_(builder.sequence({})),
        gap_(style.whitespace ? builder.whitespace() : empty_),
        comma_(builder.sequence({builder.literal(","), gap_})),
        colon_(builder.sequence({builder.literal(":"), gap_})),
        array_{builder.literal("["), builder.literal("]")},
        object_{builder.literal("{"), builder.literal("}")} {}

  /// Works through a list, so that no chain of references can exhaust the stack.
  Rule compile(const Json& schema) {
    Demands demands;
    schema_.add(demands, schema);
    const Rule root = rule_for(std::move(demands));
    while (!undefined_.empty()) {
      const auto& [next, rule] = *undefined_.back();
      undefined_.pop_back();
      builder_.define(rule, value(next));
    }
    return root;
  }

 private:
  using Brackets = std::pair<Rule, Rule>;

  Rule rule_for(Demands demands) {
    budget_.spend(500);
    const auto [entry, is_new] = rules_.try_emplace(std::move(demands));
    if (is_new) {
      entry->second = builder_.declare();
      undefined_.push_back(&*entry);
    }
    return entry->second;
  }

  Rule value(const Demands& demands) {
    std::vector<Rule> options;
    if (!demands.forks.empty()) {
      for (Demands& branch : schema_.branches(demands)) options.push_back(rule_for(std::move(branch)));
      return builder_.choice(std::move(options));
    }
    const Types types = demands.types();
    if ((types & kString) != 0) options.push_back(string(strings_of(demands)));
    if (const auto values = demands.constants(budget_)) {
      std::vector<std::string> numbers;
      for (const Json* one : *values) {
        if (one->is_string() || !admits(demands, *one)) continue;
        one->is_number() ? numbers.push_back(digits(*one)) : options.push_back(constant(*one));
      }
      if (!numbers.empty()) options.push_back(bare({numbers.begin(), numbers.end()}));
      return builder_.choice(std::move(options));
    }
    if ((types & kNull) != 0) options.push_back(constant(nullptr));
    if ((types & kBoolean) != 0) options.insert(options.end(), {constant(true), constant(false)});
    if ((types & kNumber) != 0) options.push_back(number(demands.numbers()));
    if ((types & kArray) != 0) options.push_back(array(demands));
    if ((types & kObject) != 0) options.push_back(object(demands));
    return builder_.choice(std::move(options));
  }

  bool admits(const Demands& demands, const Json& constant) const {
    budget_.spend(20 * demands.parts.size());
    if (constant.is_number()) return demands.numbers().contains(constant);
    if (!constant.is_array() && !constant.is_object()) return true;
    for (const Json* part : demands.parts) {
      for (const std::string_view keyword :
           {"items", "prefixItems", "minItems", "maxItems", "properties", "additionalProperties", "required",
            "propertyNames", "minProperties", "maxProperties"}) {
        if (part->find(keyword) != nullptr)
          schema_.refuse(*part, keyword, "this keyword is not supported beside a constant object or array");
      }
    }
    return true;
  }

  static std::string digits(const Json& number) {
    if (!std::isfinite(number.as_number())) fail("a constant is not a finite number");
    return number.dump();
  }

  Rule bare(const std::vector<std::string_view>& words) {
    return builder_.lexeme({Dfa::words(words, budget_), Spelling::bare, {}, budget_});
  }

  Rule constant(const Json& value) {
    budget_.spend(200);
    if (value.is_string()) return string({word(value.as_string())});
    if (value.is_number()) return bare({digits(value)});
    if (style_.python_constants && value.is_null()) return builder_.literal("None");
    if (style_.python_constants && value.is_bool())
      return builder_.literal(value.as_bool() ? "True" : "False");
    if (!value.is_array() && !value.is_object()) return builder_.literal(value.dump());
    std::vector<Rule> parts;
    if (value.is_array()) {
      for (const Json& item : value.as_array()) parts.insert(parts.end(), {comma_, constant(item)});
    } else {
      for (const auto& [name, member] : value.as_object())
        parts.insert(parts.end(), {comma_, key({word(name)}), colon_, constant(member)});
    }
    const Brackets brackets = value.is_array() ? array_ : object_;
    if (parts.empty()) return enclosed(brackets, nothing_, true);
    parts.erase(parts.begin());
    return enclosed(brackets, builder_.sequence(std::move(parts)), false);
  }

  Rule number(const NumberRange& range) {
    const auto [entry, is_new] = numbers_.try_emplace(range);
    if (is_new) entry->second = builder_.lexeme(range.lexeme(budget_));
    return entry->second;
  }

  Dfa word(std::string_view text) { return Dfa::words({&text, 1}, budget_); }

  const Dfa& pattern(const Json& part, std::string_view keyword, const std::string& text,
                     Anchoring anchoring) {
    budget_.spend(text.size());
    const std::pair key(text, anchoring);
    try {
      if (!patterns_.contains(key)) patterns_.emplace(key, compile_regex(text, anchoring, budget_));
    } catch (const Error& error) {
      schema_.refuse(part, keyword, error.what());
    }
    budget_.spend(10 * patterns_.at(key).states.size());  // For the caller's copy.
    return patterns_.at(key);
  }

  Strings strings_of(const Demands& demands) {
    Strings strings{.lengths = demands.counts("minLength", "maxLength")};
    if (const auto values = demands.constants(budget_)) {
      std::vector<std::string_view> words;
      for (const Json* one : *values) {
        if (one->is_string()) words.emplace_back(one->as_string());
      }
      strings.restrict(Dfa::words(words, budget_), budget_);
    }
    for (const Json* part : demands.parts) {
      if (const Json* text = part->find("pattern"))
        strings.restrict(pattern(*part, "pattern", text->as_string(), Anchoring::anywhere), budget_);
      const Json* name = part->find("format");
      if (name == nullptr) continue;
      const std::optional<Format> format = find_format(name->as_string());
      if (!format) schema_.refuse(*part, "format", fmt::format("{} is not supported", name->dump()));
      if (!format->pattern.empty())
        strings.restrict(pattern(*part, "format", format->pattern, Anchoring::whole), budget_);
      strings.lengths.most = std::min(strings.lengths.most, format->longest);
    }
    return strings;
  }

  Rule string(Strings strings) {
    const Spelling spelling = strings.dfa ? Spelling::quoted : Spelling::quoted_loosely;
    Dfa dfa = strings.dfa ? std::move(*strings.dfa) : Dfa::any_text();
    if (!style_.quote) return builder_.lexeme({std::move(dfa), spelling, strings.lengths, budget_});
    if (!style_.unquotable.empty())
      dfa = combine(dfa, Combination::first_only, Dfa::containing(style_.unquotable, budget_), budget_);
    const Rule text = builder_.lexeme({std::move(dfa), Spelling::bare, strings.lengths, budget_});
    return builder_.sequence({*style_.quote, text, *style_.quote});
  }

  Rule key(Strings names) {
    if (!style_.bare_keys) return string(std::move(names));
    return builder_.lexeme(
        {names.dfa ? std::move(*names.dfa) : Dfa::any_text(), Spelling::bare, names.lengths, budget_});
  }

  Rule enclosed(Brackets brackets, Rule contents, bool may_be_empty) {
    const Rule filled = builder_.sequence({contents, gap_});
    return builder_.sequence(
        {brackets.first, gap_, may_be_empty ? builder_.optional(filled) : filled, brackets.second});
  }

  /// One or more of `entry`, so that with `before` entries ahead of them there are `counts` in all.
  Rule list(Rule entry, Counts counts, int32_t before) {
    if (before >= counts.most) return nothing_;
    const int32_t most = counts.most == kUnbounded ? kUnbounded : counts.most - before - 1;
    const Rule further = builder_.sequence({comma_, entry});
    return builder_.sequence({entry, builder_.repeat(further, std::max(0, counts.least - before - 1), most)});
  }

  /// `entry`, and then `rest` after a comma.
  Rule followed(Rule entry, Rule rest, bool may_stop) {
    const Rule more = builder_.sequence({comma_, rest});
    return builder_.sequence({entry, may_stop ? builder_.optional(more) : more});
  }

  Rule array(const Demands& demands) {
    const Counts counts = demands.counts("minItems", "maxItems");
    const auto prefix = static_cast<int32_t>(std::min<size_t>(Schema::prefix_length(demands), counts.most));
    Rule items = list(rule_for(schema_.item(demands, prefix)), counts, prefix);
    for (int32_t index = prefix - 1; index >= 0; --index)
      items = followed(rule_for(schema_.item(demands, index)), items, index + 1 >= counts.least);
    return enclosed(array_, items, counts.least == 0);
  }

  Strings member_names(const Demands& object) {
    Demands demands;
    for (const Json* part : object.parts) {
      const Json* names = part->find("propertyNames");
      if (names != nullptr) schema_.add(demands, *names);
      if (!demands.forks.empty())
        schema_.refuse(*part, "propertyNames", "alternatives are not supported here");
    }
    return (demands.types() & kString) == 0 ? Strings{Dfa::words({}, budget_)} : strings_of(demands);
  }

  /// The names under `properties`, and then any others that are required.
  static std::vector<std::string_view> declared_names(const Demands& demands) {
    std::vector<std::string_view> names;
    for (const Json* part : demands.parts) {
      const Json* properties = part->find("properties");
      if (properties == nullptr) continue;
      for (const Json::Member& property : properties->as_object()) names.emplace_back(property.first);
    }
    std::ranges::copy(demands.required(), std::back_inserter(names));
    std::set<std::string_view> seen;
    std::erase_if(names, [&](std::string_view name) { return !seen.insert(name).second; });
    return names;
  }

  Rule undeclared_member(const Demands& value, Strings names, std::span<const std::string_view> declared) {
    if (style_.bare_keys) names.restrict(compile_regex(R"([\w$.-]+)", Anchoring::whole, budget_), budget_);
    if (!declared.empty()) {
      names.dfa = combine(names.dfa.value_or(Dfa::any_text()), Combination::first_only,
                          Dfa::words(declared, budget_), budget_);
    }
    return builder_.sequence({key(std::move(names)), colon_, rule_for(value)});
  }

  Rule object(const Demands& demands) {
    const Strings allowed_names = member_names(demands);
    const std::vector<std::string_view> names = declared_names(demands);
    const std::vector<std::string_view> listed = demands.required();
    budget_.spend(50 * listed.size());
    const std::set<std::string_view> required(listed.begin(), listed.end());
    std::vector<Member> members;
    for (const std::string_view name : names) {
      const Rule rule =
          builder_.sequence({key({word(name)}), colon_, rule_for(schema_.member(demands, name))});
      members.push_back({allowed_names.contains(name) ? rule : nothing_, required.contains(name)});
    }
    const Counts counts = demands.counts("minProperties", "maxProperties");
    const Demands others = schema_.member(demands, std::nullopt);
    const bool open = others.types() != 0;
    for (const Json* part : demands.parts) {
      // Undeclared names might repeat, so only one of them is sure to count.
      const Json* least = part->find("minProperties");
      if (open && least != nullptr && least->as_number() > static_cast<double>(names.size() + 1))
        schema_.refuse(*part, "minProperties", "it is supported up to one more than the declared properties");
    }
    const Rule other = open ? undeclared_member(others, allowed_names, names) : nothing_;
    return enclosed(object_, member_list(members, other, counts), required.empty() && counts.least == 0);
  }

  /// One or more members: the declared ones in their order, and then any others.
  Rule member_list(const std::vector<Member>& members, Rule other, Counts counts) {
    // rest[n] is what may follow n members. Counts that no bound can tell apart share the last entry.
    const auto size = static_cast<int32_t>(members.size());
    const int32_t last = std::min(size, counts.most == kUnbounded ? counts.least : counts.most);
    std::vector<Rule> rest;
    for (int32_t count = 0; count <= last; ++count)
      rest.push_back(count + 1 >= counts.least ? list(other, counts, count) : nothing_);
    bool all_optional = true;
    for (auto member = members.rbegin(); member != members.rend(); ++member) {
      budget_.spend(100 * rest.size());
      for (int32_t count = 0; count <= last; ++count) {
        const bool may_stop = all_optional && count + 1 >= counts.least;
        const Rule taken = count < counts.most
                               ? followed(member->rule, rest[std::min(count + 1, last)], may_stop)
                               : nothing_;
        rest[count] = member->required ? taken : builder_.choice({taken, rest[count]});
      }
      all_optional = all_optional && !member->required;
    }
    return rest[0];
  }

  GrammarBuilder& builder_;
  const Schema& schema_;
  const JsonStyle& style_;
  Budget& budget_;
  Rule nothing_;
  Rule empty_;
  Rule gap_;
  Rule comma_;
  Rule colon_;
  Brackets array_;
  Brackets object_;
  std::map<Demands, Rule> rules_;
  std::vector<const std::pair<const Demands, Rule>*> undefined_;
  std::map<NumberRange, Rule> numbers_;
  std::map<std::pair<std::string, Anchoring>, Dfa> patterns_;
};

}  // namespace

Rule compile_schema(GrammarBuilder& builder, const Json& schema, const Json& root, std::string_view path,
                    const JsonStyle& style, Budget& budget) {
  try {
    const Schema checked(schema, root, path, budget);
    return Compiler(builder, checked, style, budget).compile(schema);
  } catch (const Refusal&) {
    throw;
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", path, error.what());
  }
}

}  // namespace treadle::grammar
