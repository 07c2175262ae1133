#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

namespace treadle::grammar {

constexpr char32_t kLastCharacter = 0x10FFFF;

struct CharRange {
  char32_t first;
  char32_t last;
};

/// A set of Unicode characters, which never holds a surrogate.
class CharSet {
 public:
  CharSet() = default;
  CharSet(std::initializer_list<CharRange> ranges) : CharSet(std::vector(ranges)) {}
  explicit CharSet(std::vector<CharRange> ranges);

  static CharSet all() { return {{0, kLastCharacter}}; }
  /// A general category such as "Lu", or a group of them such as "L".
  static std::optional<CharSet> category(std::string_view name);

  CharSet operator|(const CharSet& other) const;
  CharSet operator~() const;
  bool contains(char32_t character) const;
  /// In rising order, and apart from each other.
  const std::vector<CharRange>& ranges() const { return ranges_; }

 private:
  std::vector<CharRange> ranges_;
};

}  // namespace treadle::grammar
