// Lets tests/oracle/test_tokenizer.py question the tokenizer. Each line of standard input is a JSON request,
// answered by one line:
//   {"load": folder}                           -> {"size", "bos", "eos", "special"}
//   {"encode": [text...], "special": bool}     -> [[id...]...]
//   {"decode": [[id...]...], "special": bool}  -> [text...]
// A failure is answered by {"error": message}.

#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "core/json.h"
#include "text/tokenizer.h"
#include "treadle/error.h"

namespace treadle {
namespace {

Json describe(const Tokenizer& tokenizer) {
  Json special = Json::array();
  for (int32_t id = 0; id < tokenizer.size(); ++id) {
    if (tokenizer.is_special(id)) special.push_back(id);
  }
  const auto or_null = [](std::optional<int32_t> id) { return id ? Json(*id) : Json(); };
  return Json::object({{"size", tokenizer.size()},
                       {"bos", or_null(tokenizer.bos_id())},
                       {"eos", or_null(tokenizer.eos_id())},
                       {"special", special}});
}

Json answer(const Json& request, std::optional<Tokenizer>& tokenizer) {
  if (const Json* folder = request.find("load")) {
    tokenizer = Tokenizer::load(folder->as_string());
    return describe(*tokenizer);
  }
  const bool special = request["special"].as_bool();
  Json results = Json::array();
  if (const Json* texts = request.find("encode")) {
    for (const Json& text : texts->as_array()) {
      const std::vector<int32_t> ids = tokenizer.value().encode(text.as_string(), special);
      results.push_back(Json::Array(ids.begin(), ids.end()));
    }
    return results;
  }
  for (const Json& list : request["decode"].as_array()) {
    std::vector<int32_t> ids;
    for (const Json& id : list.as_array()) ids.push_back(static_cast<int32_t>(id.as_integer()));
    results.push_back(tokenizer.value().decode(ids, !special));
  }
  return results;
}

}  // namespace
}  // namespace treadle

int main() {
  using treadle::Json;
  std::ios::sync_with_stdio(false);
  std::optional<treadle::Tokenizer> tokenizer;
  for (std::string line; std::getline(std::cin, line);) {
    Json reply;
    try {
      reply = treadle::answer(Json::parse(line), tokenizer);
    } catch (const treadle::Error& error) {
      reply = Json::object({{"error", error.what()}});
    }
    std::cout << reply.dump() << '\n' << std::flush;
  }
}
