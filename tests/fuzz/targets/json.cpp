// JSON, and the encodings in which editors save text.

#include "core/file.h"
#include "fuzz/harness/target.h"

namespace treadle::fuzz {
namespace {

void run(std::string_view input) {
  if (input.starts_with("\xFF\xFE") || input.starts_with("\xFE\xFF") || input.starts_with("\xEF"))
    require_utf8(decode_text(input, "the input"), "a decoded text");
  const Json value = Json::parse(input);
  const std::string written = value.dump();
  require_utf8(written, "a written document");
  require(require_json(value.dump(2), "a written document").dump() == written,
          "a document reads back as it was written", written);
}

std::vector<std::string> seeds() {
  std::vector<std::string> all = {
      R"({"a": [1, -0.0, 2.5e-3, 1E400, 9223372036854775808, NaN, -Infinity], "a": {"": null}, "b": true})",
      R"(["\u00e9\ud83d\ude00\ud800 \" \\ \/ \b\f\n\r\t", "é😀"])", "\xEF\xBB\xBF{}\r\n"};
  for (const std::string& path : find_files("tests/goldens", {"llama/config.json", "gemma4/config.json"}))
    all.push_back(read_file(path));
  return all;
}

const Registration kTarget({"json", run, seeds,
                            R"({ } [ ] : , " \u \ud800 \udc00 true false null NaN Infinity e+ E- .0 )"
                            "\xFF\xFE \xFE\xFF \xEF\xBB\xBF \xF0\x9F"});

}  // namespace
}  // namespace treadle::fuzz
