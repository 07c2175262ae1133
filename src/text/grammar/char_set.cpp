#include "text/grammar/char_set.h"

#include <utf8proc.h>

#include <algorithm>

namespace treadle::grammar {
namespace {

struct CategoryRun {
  CharRange range;
  std::string_view name;
};

std::vector<CategoryRun> read_categories() {
  std::vector<CategoryRun> runs;
  utf8proc_category_t current{};
  for (char32_t character = 0; character <= kLastCharacter; ++character) {
    const auto code = static_cast<utf8proc_int32_t>(character);
    const utf8proc_category_t category = utf8proc_category(code);
    if (runs.empty() || category != current)
      runs.push_back({{character, character}, utf8proc_category_string(code)});
    runs.back().range.last = character;
    current = category;
  }
  return runs;
}

}  // namespace

CharSet::CharSet(std::vector<CharRange> ranges) {
  const auto append = [this](char32_t first, char32_t last) {
    if (first > last) return;
    if (ranges_.empty() || first > ranges_.back().last + 1) return ranges_.push_back({first, last});
    ranges_.back().last = std::max(ranges_.back().last, last);
  };
  std::ranges::sort(ranges, {}, &CharRange::first);
  for (const CharRange& range : ranges) append(range.first, std::min<char32_t>(range.last, 0xD7FF));
  for (const CharRange& range : ranges) append(std::max<char32_t>(range.first, 0xE000), range.last);
}

std::optional<CharSet> CharSet::category(std::string_view name) {
  static const std::vector<CategoryRun> kRuns = read_categories();
  std::vector<CharRange> ranges;
  for (const CategoryRun& run : kRuns) {
    if (run.name.starts_with(name)) ranges.push_back(run.range);
  }
  if (name.empty() || ranges.empty()) return std::nullopt;
  return CharSet(std::move(ranges));
}

CharSet CharSet::operator|(const CharSet& other) const {
  std::vector<CharRange> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return CharSet(std::move(both));
}

CharSet CharSet::operator~() const {
  std::vector<CharRange> gaps;
  char32_t next = 0;
  for (const CharRange& range : ranges_) {
    if (range.first > next) gaps.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  gaps.push_back({next, kLastCharacter});
  return CharSet(std::move(gaps));
}

bool CharSet::contains(char32_t character) const {
  const auto found = std::ranges::lower_bound(ranges_, character, {}, &CharRange::last);
  return found != ranges_.end() && found->first <= character;
}

}  // namespace treadle::grammar
