// The language is compared with Jinja itself in tests/oracle. These tests cover marks, errors and limits,
// and a cross-section of the language that needs no Python.

#include "support/support.h"
#include "text/jinja/template.h"

namespace treadle::jinja {
namespace {

/// Renders with `typed` as marked text, and shows the marks of the result as «».
std::string render(std::string_view source, std::string_view typed = "") {
  Dict variables;
  variables.set("typed", Text(typed, true));
  std::string shown;
  Template(source, "t.jinja").render(variables).for_each_run([&](std::string_view run, bool marked) {
    shown += marked ? "«" + std::string(run) + "»" : std::string(run);
  });
  return shown;
}

testing::AssertionResult fails(std::string_view source, std::initializer_list<std::string_view> parts) {
  return fails_with([&] { render(source); }, parts);
}

std::string repeat(std::string_view text, int times) {
  return Text(text).repeated(times).text;
}

TEST(Jinja, TrimsAroundBlocks) {
  EXPECT_EQ(render("a\r\n  {% if true %}\r\n  b\n  {% endif %}\nc\n"), "a\n  b\nc");
  EXPECT_EQ(render("a {{- 1 -}} b\n {%+ if 1 +%}\n{% endif %} {# c #}\nd"), "a1b\n \n d");
  EXPECT_EQ(render("{% raw %}{{ a }}{% endraw %}"), "{{ a }}");
}

TEST(Jinja, PrintsValuesAsPythonDoes) {
  EXPECT_EQ(render(R"({{ [none, true, 2.0, 1e16, "it's\n", (1,), {'a': -7 // 2}] }})"),
            R"([None, True, 2.0, 1e+16, "it's\n", (1,), {'a': -4}])");
  EXPECT_EQ(render("{{ {'é': [1, none]} | tojson }}"), R"({"é": [1, null]})");
  EXPECT_EQ(render("{{ '%05.1f|%s' % (2.25, 'x') }} {{ '{:>3}'.format('é') }}"), "002.2|x   é");
  EXPECT_EQ(render("{{ 'héllo'[1:3] }} {{ 'straße' | upper }} {{ '<' | safe + '<' }}"), "él STRASSE <&lt;");
}

TEST(Jinja, ScopesLoopsAndMacros) {
  EXPECT_EQ(render("{% set a = 0 %}{% set ns = namespace(a=0) %}{% for i in range(9) if i is odd %}"
                   "{% if i > 5 %}{% break %}{% endif %}{% set a = a + i %}{% set ns.a = ns.a + i %}"
                   "{{ loop.index }}{% endfor %} {{ a }} {{ ns.a }}"),
            "123 0 9");
  EXPECT_EQ(render("{% macro f(a, b=2) %}{{ caller(a + b) }}{{ kwargs }}{% endmacro %}"
                   "{% call(sum) f(1, c=3) %}<{{ sum }}>{% endcall %}"),
            "<3>{'c': 3}");
  EXPECT_EQ(
      render("{% for x in [1, [2]] recursive %}{{ loop(x) if x is iterable else loop.depth }}{% endfor %}"),
      "12");
}

TEST(Jinja, MarksFollowTheirBytes) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"{{ '<' + typed ~ '>' }}", "<« a,é\n»>"},
      {"{{ typed }}{{ typed[:0] }}{{ typed * 1 }}", "« a,é\n a,é\n»"},
      {"{{ ('xy' + typed + 'z')[1:4] }}|{{ ('x' + typed)[::-2] }}", "y« a»|«\n, »"},
      {"{{ ('[' + typed | trim + ']') | upper }}", "[«A,É»]"},
      {"{{ typed.strip().split(',') | join('+') }}", "«a»+«é»"},
      {"{{ ('x,' + typed).rsplit(',', 1)[0] }}", "x,« a»"},
      {"{{ typed | replace(',', '<eos>') }}", "« a»<eos>«é\n»"},
      {"{{ 'x-y'.replace('-', typed[1]) }}", "x«a»y"},
      {"{{ {'k': typed} | tojson(true) }}", R"({"k": "« a,\u00e9\n»"})"},
      {"{{ [typed] }}", R"(['« a,é\n»'])"},
      {"{{ '(%s)' % typed[1] }}{{ '({:>2})'.format(typed[1]) }}", "(«a»)( «a»)"},
      {"{% for c in typed | trim %}{{ c }}.{% endfor %}", "«a».«,».«é»."},
      {"{% macro f(x) %}<{{ x }}>{% endmacro %}{% set y %}{{ f(typed[1]) }}{% endset %}{{ y }}", "<«a»>"},
      {"{% filter indent(1, true) %}{{ typed }}x{% endfilter %}", " « a,é»\n x"},
      {"{{ '<' | safe + typed[1] }}{{ typed | length }}", "<«a»5"},
  };
  for (const auto& [source, expected] : cases) EXPECT_EQ(render(source, " a,é\n"), expected) << source;
}

TEST(Jinja, ErrorsNameTheTemplateAndLine) {
  EXPECT_TRUE(fails("a\n{% if x %}\nb", {"t.jinja:2:", "endif"}));
  EXPECT_TRUE(fails("\n\n{{ 1 +\n}}", {"t.jinja:4:", "expected an expression"}));
  EXPECT_TRUE(fails("{# a\nb #}\n{{ 'c }}", {"t.jinja:3:", "not closed"}));
  EXPECT_TRUE(fails("\n{{ 1 | bogus }}", {"t.jinja:2:", "no filter named 'bogus'"}));
  EXPECT_TRUE(fails("{% macro f() %}\n{{ a.b }}{% endmacro %}\n{{ f() }}", {"t.jinja:2: 'a' is undefined"}));
  EXPECT_TRUE(fails("{% macro f() %}\na{% endmacro %}\n{{ f() + 1 }}", {"t.jinja:3:", "str and int"}));
  EXPECT_TRUE(fails("{{ raise_exception('two\nlines') }}", {"t.jinja:1: two lines"}));
  EXPECT_TRUE(fails("{{ [].append(1) }}", {"append", "cannot change"}));
  EXPECT_TRUE(fails("{{ 2 ** 64 }}", {"t.jinja:1:", "64 bits"}));
  EXPECT_TRUE(fails("{{ 99999999999999999999 }}", {"t.jinja:1:", "64 bits"}));
}

TEST(Jinja, RefusesDeepNesting) {
  constexpr int kDepth = 20'000;
  for (const char* opener : {"(", "[", "{1:", "f(", "a[", "not ", "-", "1 if 1 else ", "1+", "a.", "a|"}) {
    EXPECT_TRUE(
        fails("{{ " + repeat(opener, kDepth) + "1" + repeat(")", kDepth) + " }}", {"nested too deeply"}))
        << opener;
  }
  EXPECT_TRUE(fails(repeat("{% if 1 %}", kDepth), {"nested too deeply"}));
  EXPECT_EQ(render("{% if 0 %}" + repeat("{% elif 0 %}", 2000) + "{% else %}a{% endif %}"), "a");
}

TEST(Jinja, StopsRunawayRecursion) {
  EXPECT_TRUE(fails("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", {"recurse too deeply"}));
  EXPECT_TRUE(fails("{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", {"recurse too deeply"}));
  EXPECT_TRUE(fails("{% set ns = namespace() %}{% set ns.a = ns %}{{ ns }}", {"too deeply"}));
}

TEST(Jinja, StopsRunawayValues) {
  const auto grow = [](std::string_view start, std::string_view step) {
    return "{% set ns = namespace(a=" + std::string(start) +
           ") %}{% for i in range(50000) %}{% set ns.a = " + std::string(step) + " %}{% endfor %}done";
  };
  EXPECT_TRUE(fails(grow("'a'", "ns.a ~ ns.a"), {"longer than 64 MiB"}));
  EXPECT_TRUE(fails(grow("[]", "[ns.a]"), {"nested more than"}));
  EXPECT_TRUE(fails(grow("[]", "[ns.a, ns.a]"), {"larger than"}));
  EXPECT_TRUE(fails(grow("1", "cycler(ns.a).next"), {"nested more than"}));
  EXPECT_EQ(render(grow("1", "namespace(a=ns.a)")), "done");
  EXPECT_TRUE(fails("{{ 'ab' * 9223372036854775807 }}", {"longer than"}));
  EXPECT_TRUE(fails("{% for i in range(99) %}{{ 'a' * 1000 * 1000 }}{% endfor %}", {"longer than"}));
}

TEST(Jinja, StopsRunawayLoops) {
  const Template endless("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
                         "t.jinja");
  EXPECT_TRUE(fails_with([&] { endless.render({}, std::chrono::milliseconds(20)); },
                         {"t.jinja:1:", "longer than 20 ms"}));
}

TEST(Jinja, ObjectsMayOutliveTheirBlock) {
  const std::string start = "{% set ns = namespace() %}{% for x in [1, 2] if x recursive %}";
  EXPECT_EQ(render(start + "{% set ns.a = loop %}{% endfor %}{{ ns.a.index }}"), "2");
  EXPECT_TRUE(fails(start + "{% set ns.a = loop %}{% endfor %}{{ ns.a([1]) }}", {"running loop"}));
  EXPECT_TRUE(fails(start + "{% macro f() %}{% endmacro %}{% set ns.a = f %}{% endfor %}{{ ns.a() }}",
                    {"block has ended"}));
}

}  // namespace
}  // namespace treadle::jinja
