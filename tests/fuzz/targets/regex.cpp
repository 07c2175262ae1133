// A pattern for a reply is compiled, and then followed.

#include "fuzz/harness/grammar_walk.h"

namespace treadle::fuzz {
namespace {

void run(std::string_view input) {
  GrammarBuilder builder;
  const Rule root = builder.regex(input);
  if (const auto text = walk(builder.build(root), input.size())) require_utf8(*text, "an output");
}

std::vector<std::string> seeds() {
  return {R"((yes|no|maybe)\.?)",
          R"(^\d{3}-\d{2,4}$)",
          R"([a-z_][\w-]*@[^\s@]+\.(?:com|org))",
          R"(^(?=.*\d)(?!.*x)[a-z\d]{2,6}$)",
          R"(\p{Lu}\P{L}?é+?[\u00e0-\u00ff\x41]\t.)",
          R"((?<name>a|b*){2,}|)"};
}

const Registration kTarget(
    {"regex", run, seeds,
     R"(( ) [ ] [^ | * + ? ^ $ . - (?: (?= (?! (?< {0} {2,} {0,9} {99999999999} \d \D \s \S \w
                               \W \b \1 \0 \cA \p{L} \P{Nd} \x00 \u{10FFFF} \ud800 \ud83d\ude00 é 😀)",
     500});

}  // namespace
}  // namespace treadle::fuzz
