#include "text/tokenizer/marks.h"

#include <algorithm>

namespace treadle::tokenizer {
namespace {

auto first_range_past(const MarkedText& text, size_t offset) {
  return std::ranges::upper_bound(text.untrusted, offset, {}, &MarkedText::Range::end);
}

void mark(MarkedText& text, size_t begin, size_t end) {
  if (begin == end) return;
  if (!text.untrusted.empty() && text.untrusted.back().end == begin) {
    text.untrusted.back().end = end;
  } else {
    text.untrusted.push_back({begin, end});
  }
}

void append_slice(MarkedText& out, const MarkedText& source, size_t begin, size_t end) {
  const size_t base = out.text.size();
  out.text.append(source.text, begin, end - begin);
  for (auto range = first_range_past(source, begin); range != source.untrusted.end() && range->begin < end;
       ++range) {
    mark(out, base + std::max(range->begin, begin) - begin, base + std::min(range->end, end) - begin);
  }
}

}  // namespace

bool touches_untrusted(const MarkedText& text, size_t begin, size_t end) {
  const auto range = first_range_past(text, begin);
  return range != text.untrusted.end() && range->begin < end;
}

MarkedText slice(const MarkedText& text, size_t begin, size_t end) {
  MarkedText result;
  append_slice(result, text, begin, end);
  return result;
}

void Rewriter::copy_up_to(size_t end) {
  append_slice(result_, source_, copied_, end);
}

void Rewriter::replace(size_t begin, size_t end, std::string_view replacement) {
  copy_up_to(begin);
  const size_t base = result_.text.size();
  result_.text += replacement;
  if (touches_untrusted(source_, begin, end)) mark(result_, base, result_.text.size());
  copied_ = end;
}

MarkedText Rewriter::finish() {
  copy_up_to(source_.text.size());
  return std::move(result_);
}

}  // namespace treadle::tokenizer
