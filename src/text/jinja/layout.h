#pragma once

#include "text/jinja/value.h"

// Fitting text into lines of a given width.
namespace treadle::jinja {

struct WrapStyle {
  int64_t width;
  bool break_long_words;
  bool break_on_hyphens;
};

/// The lines that Python's `textwrap` makes of one paragraph.
Items wrap(const Text& paragraph, const WrapStyle& style);

/// Python's `pprint.pformat`.
Text pretty_print(const Value& value);

}  // namespace treadle::jinja
