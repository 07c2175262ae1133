#pragma once

#include "text/jinja/value.h"

// The operations of Python's `str` that both methods and filters use.
namespace treadle::jinja {

enum class Side { left, right, both };

/// Strips white space if `characters` is none.
Text strip(const Text& text, const Value& characters = {}, Side side = Side::both);
/// Splits at runs of white space if `separator` is none. A negative `limit` is no limit.
Items split(const Text& text, const Value& separator = {}, int64_t limit = -1, Side from = Side::left);
Items split_lines(const Text& text, bool keep_ends = false);
Text join(const Items& parts, const Text& separator);
Text replace(const Text& text, std::string_view old_text, const Text& new_text, int64_t limit = -1);
Text capitalize(const Text& text);
/// Adds `fill` on `side` until the text is `width` characters long.
Text pad(const Text& text, int64_t width, const Text& fill, Side side);

/// Whether there are cased characters, and all pass `test`.
bool has_only_case(std::string_view text, bool (*test)(char32_t));

}  // namespace treadle::jinja
