// Times the grammar engine on the vocabulary in a folder: bench_grammar FOLDER
// Every document gets a newly compiled schema and a new matcher, so nothing comes from an earlier one.

#include <fmt/core.h>

#include <algorithm>
#include <ctime>

#include "core/error.h"
#include "text/grammar/matcher.h"
#include "text/grammar/token_index.h"
#include "text/tokenizer.h"

namespace treadle {
namespace {

constexpr int kRounds = 20;

struct Case {
  std::string_view name;
  std::string_view schema;
  std::string_view document;
};

constexpr Case kCases[] = {
    {"any object", R"({"type": "object"})",
     R"({"title": "Notes on weaving", "tags": ["warp", "weft"], "pages": 212, "author": {"name": "Zoë", )"
     R"("about": "She writes about looms, and now and then about \"the people\" who build them."}})"},
    {"tool call",
     R"({"type": "object", "properties": {"path": {"type": "string"}, "old": {"type": "string"},
         "new": {"type": "string"}, "mode": {"enum": ["once", "all"]}, "line": {"type": "integer", "minimum": 1}},
         "required": ["path", "old", "new"], "additionalProperties": false})",
     R"({"path": "src/loom/shuttle.py", "old": "def throw(self):\n    return self.speed * 2", )"
     R"("new": "def throw(self, force=1.0):\n    return self.speed * force", "mode": "once", "line": 42})"},
    {"maxLength",
     R"({"type": "object", "properties": {"title": {"type": "string", "maxLength": 40},
         "summary": {"type": "string", "minLength": 20, "maxLength": 200},
         "body": {"type": "string", "maxLength": 65536}}, "required": ["title", "summary", "body"]})",
     R"({"title": "A short history of the treadle loom", "summary": "Foot pedals freed the weaver's hands, )"
     R"(doubled the speed of the work and made wide cloth common in the towns of Europe and China.", )"
     R"("body": "The first looms had no pedals at all. 織機 spread along the trade routes."})"},
    {"patterns",
     R"({"type": "object", "properties": {"name": {"type": "string", "pattern": "^[A-Za-z ]+$", "maxLength": 50},
         "slug": {"type": "string", "pattern": "^[a-z0-9]+(-[a-z0-9]+)*$"},
         "note": {"type": "string", "pattern": "^.{1,80}$"},
         "owner": {"type": "string", "pattern": "^\\S+$", "maxLength": 30},
         "code": {"type": "string", "pattern": "^[A-Z]{3}-\\d{4}$"}}, "additionalProperties": false})",
     R"({"name": "Plain Weave Linen Towel", "slug": "plain-weave-linen-towel-2", )"
     R"("note": "Wash at 40 degrees, and dry it flat.", "owner": "atelier_nord", "code": "LIN-0042"})"},
    {"formats",
     R"({"type": "object", "properties": {"id": {"type": "string", "format": "uuid"},
         "at": {"type": "string", "format": "date-time"}, "mail": {"type": "string", "format": "email"},
         "site": {"type": "string", "format": "uri"},
         "price": {"type": "number", "exclusiveMinimum": 0, "maximum": 9999.99}}, "additionalProperties": false})",
     R"({"id": "123e4567-e89b-12d3-a456-426614174000", "at": "2024-02-29T12:30:00Z", )"
     R"("mail": "orders@example.com", "site": "https://example.com/shop/towels?page=2", "price": 18.5})"},
    {"recursion",
     R"({"$ref": "#/$defs/part", "$defs": {"part": {"type": "object", "properties": {"name": {"type": "string"},
         "weight": {"anyOf": [{"type": "number"}, {"type": "null"}]},
         "parts": {"type": "array", "items": {"$ref": "#/$defs/part"}, "maxItems": 100}},
         "required": ["name", "weight", "parts"], "additionalProperties": false}}})",
     R"({"name": "loom", "weight": 80.5, "parts": [{"name": "frame", "weight": null, "parts": []}, )"
     R"({"name": "harness", "weight": 4, "parts": [{"name": "heddle", "weight": 0.002, "parts": []}]}]})"},
};

/// This thread's processor time, which other programs do not inflate.
double microseconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_nsec) / 1e3;
}

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(share * static_cast<double>(values.size() - 1))];
}

void print_row(std::string_view name, const std::vector<double>& ready, const std::vector<double>& masks) {
  fmt::print("| {} | {:.2f} | {:.0f} | {:.0f} |\n", name, quantile(ready, 0.5) / 1e3, quantile(masks, 0.5),
             quantile(masks, 0.99));
}

void run(const std::string& folder) {
  const Tokenizer tokenizer = Tokenizer::load(folder);
  double start = microseconds();
  const auto tokens = std::make_shared<const TokenIndex>(tokenizer, tokenizer.size());
  fmt::print("{} tokens, indexed in {:.0f} ms\n\n", tokens->size(), (microseconds() - start) / 1e3);
  fmt::print("| Schema | Ready, ms | Median mask, µs | 99th percentile, µs |\n|---|--:|--:|--:|\n");
  std::vector<double> all_ready;
  std::vector<double> all_masks;
  for (const Case& one : kCases) {
    const std::vector<int32_t> document = tokenizer.encode(one.document, false);
    std::vector<double> ready;
    std::vector<double> masks;
    for (int round = 0; round < kRounds; ++round) {
      start = microseconds();
      GrammarBuilder builder;
      Matcher matcher(builder.build(builder.json(Json::parse(one.schema))), tokens, {});
      ready.push_back(microseconds() - start);
      for (const int32_t token : document) {
        start = microseconds();
        if (!has_bit(matcher.allowed(), token) || !matcher.accept(token)) fail("{} is refused", one.name);
        masks.push_back(microseconds() - start);
      }
    }
    print_row(one.name, ready, masks);
    all_ready.insert(all_ready.end(), ready.begin(), ready.end());
    all_masks.insert(all_masks.end(), masks.begin(), masks.end());
  }
  print_row("all", all_ready, all_masks);
}

}  // namespace
}  // namespace treadle

int main(int count, char** arguments) {
  try {
    if (count != 2) treadle::fail("give a folder that holds a tokenizer.json");
    treadle::run(arguments[1]);
  } catch (const treadle::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
