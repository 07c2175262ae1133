// A JSON Schema is compiled, and then followed.

#include "fuzz/harness/grammar_walk.h"

namespace treadle::fuzz {
namespace {

void run(std::string_view input) {
  GrammarBuilder builder;
  const Rule root = builder.json(Json::parse(input));
  if (const auto text = walk(builder.build(root), input.size())) require_json(*text, "an output");
}

std::vector<std::string> seeds() {
  return lines_of("tests/fuzz/seeds/schemas.jsonl");
}

const Registration kTarget(
    {"schema", run, seeds,
     R"($ref # #/$defs/a #/items #/anyOf/0 allOf anyOf oneOf not type const enum required pattern format minLength
        maxLength minItems maxItems minProperties maxProperties minimum maximum exclusiveMinimum exclusiveMaximum
        multipleOf additionalProperties additionalItems propertyNames prefixItems items properties nullable
        null boolean integer number string array object date time duration ipv4 uuid4 json-pointer base64)",
     500});

}  // namespace
}  // namespace treadle::fuzz
