// Jinja, and the survey and the repairs of a chat template.

#include "text/jinja/template.h"

#include "core/file.h"
#include "fuzz/harness/target.h"
#include "text/chat_template.h"
#include "treadle/error.h"

namespace treadle::fuzz {
namespace {

// The names that tests/oracle/jinja_cases.txt uses, and those of a chat.
const Json kVariables = Json::parse(R"({
    "n": 5, "s": "Héllo wörld", "l": [3, 1, 2], "d": {"b": 2, "a": 3, "C": 1},
    "people": [{"name": "Cy", "age": 30, "pet": {"kind": "cat"}}, {"name": "bo", "age": 25, "pet": null}],
    "tools": [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}],
    "messages": [
      {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Héllo"},
      {"role": "assistant", "content": "", "reasoning_content": "Hm.",
       "tool_calls": [{"id": "1", "type": "function", "function": {"name": "f", "arguments": {"x": 1}}}]},
      {"role": "tool", "tool_call_id": "1", "content": "2"}]})");

void check(const MarkedText& rendered) {
  require_utf8(rendered.text, "a rendering");
  size_t free_from = 0;
  for (const auto [begin, end] : rendered.untrusted) {
    require(begin >= free_from && begin < end && end <= rendered.text.size(),
            "marks are in order, neither empty nor touching", rendered.text);
    free_from = end + 1;
  }
}

jinja::Text render(std::string_view source) {
  static const jinja::Value kMarked = jinja::Value::from_json(kVariables, true);
  return jinja::Template(source, "the input").render(kMarked.dict(), std::chrono::milliseconds(200));
}

void run(std::string_view input) {
  const std::string source = decode_text(input, "the input");
  check(render(source));
  if (source.find("messages") == std::string::npos) return;
  check(ChatTemplate::from_text(source, "").render({kVariables["messages"], kVariables["tools"]}));
}

std::vector<std::string> seeds() {
  std::vector<std::string> all;
  for (const char* model : {"tests/goldens/llama", "tests/media_goldens/gemma4"})
    all.push_back(ChatTemplate::load(model)->source());
  for (std::string& line : lines_of("tests/oracle/jinja_cases.txt")) {
    constexpr std::string_view kBreak = "⏎";
    for (size_t at = 0; (at = line.find(kBreak, at)) != std::string::npos;)
      line.replace(at, kBreak.size(), "\n");
    try {
      render(line);
      all.push_back(line);
    } catch (const Error&) {  // Some of the cases are errors.
    }
  }
  return all;
}

const Registration kTarget(
    {"template", run, seeds,
     R"({{ }} {% %} {%- -%} {# #} if elif else endif for in endfor recursive set endset macro endmacro call endcall
        filter endfilter raw endraw with break continue generation is not and or none true loop. loop( caller()
        namespace( range( dict( cycler( joiner( raise_exception( strftime_now( varargs kwargs ** // [::-1] [1:] ~ %
        |tojson( |join( |map( |select( |selectattr( |sort( |groupby( |batch( |slice( |unique |round( |int( |float
        |indent( |center( |truncate( |wordwrap( |replace( |format( |sum |dictsort |items |list |string |safe |e
        .split( .rsplit( .strip( .format( .find( .zfill( .startswith( .get( '%.99f' '{:>99}' '%*d' <think> </think>
        -1 0 1e308 1e-320 2147483648 9223372036854775807 (-9223372036854775807-1) (1e308*10) (1e308*10*0) '' [] {})"});

}  // namespace
}  // namespace treadle::fuzz
