#include "text/jinja/text.h"

#include <algorithm>

#include "core/error.h"

namespace treadle::jinja {

void check_text_size(size_t bytes) {
  if (bytes > kMaxTextBytes) fail("a text is longer than {} MiB", kMaxTextBytes >> 20);
}

void Text::mark(size_t begin, size_t end) {
  if (begin == end) return;
  if (!untrusted.empty() && untrusted.back().end == begin) {
    untrusted.back().end = end;
  } else {
    untrusted.push_back({begin, end});
  }
}

Text& Text::append(std::string_view bytes, bool marked) {
  check_text_size(size() + bytes.size());
  if (marked) mark(size(), size() + bytes.size());
  text += bytes;
  return *this;
}

Text& Text::append(const Text& other, size_t begin, size_t end) {
  const size_t base = size();
  append(other.view().substr(begin, end - begin));
  auto range = std::partition_point(other.untrusted.begin(), other.untrusted.end(),
                                    [&](const Range& candidate) { return candidate.end <= begin; });
  for (; range != other.untrusted.end() && range->begin < end; ++range) {
    mark(base + std::max(range->begin, begin) - begin, base + std::min(range->end, end) - begin);
  }
  return *this;
}

Text Text::slice(size_t begin, size_t end) const {
  Text part;
  part.append(*this, begin, end);
  return part;
}

Text Text::repeated(int64_t times) const {
  Text result;
  if (times <= 0 || empty()) return result;
  check_text_size(size() * std::min<size_t>(times, kMaxTextBytes + 1));
  for (int64_t i = 0; i < times; ++i) result.append(*this);
  return result;
}

}  // namespace treadle::jinja
