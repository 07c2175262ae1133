#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "text/marked_text.h"

namespace treadle::jinja {

constexpr size_t kMaxTextBytes = size_t{64} << 20;

/// Fails when a text of this size may not be made.
void check_text_size(size_t bytes);

/// A string whose bytes keep their marks wherever they are copied. Offsets count bytes.
class Text : public MarkedText {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, bool marked = false) { append(bytes, marked); }

  size_t size() const { return text.size(); }
  bool empty() const { return text.empty(); }
  std::string_view view() const { return text; }

  Text& append(std::string_view bytes, bool marked = false);
  Text& append(const Text& other) { return append(other, 0, other.size()); }
  Text& append(const Text& other, size_t begin, size_t end);
  Text slice(size_t begin, size_t end) const;
  Text repeated(int64_t times) const;

  /// Calls `visit(bytes, marked)` for each run of bytes that are all marked or all unmarked.
  template <typename Visit>
  void for_each_run(Visit visit) const {
    size_t at = 0;
    for (const Range& range : untrusted) {
      if (range.begin > at) visit(view().substr(at, range.begin - at), false);
      visit(view().substr(range.begin, range.end - range.begin), true);
      at = range.end;
    }
    if (at < size()) visit(view().substr(at), false);
  }

 private:
  void mark(size_t begin, size_t end);
};

}  // namespace treadle::jinja
