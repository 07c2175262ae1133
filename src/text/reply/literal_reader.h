#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/reply/markers.h"

namespace treadle {

/// Reads an object or a list a byte at a time, and writes it as JSON. JSON passes byte for byte. It also
/// reads Python's literals, bare keys, trailing commas and raw line breaks in strings. What it has written is
/// always the start of valid JSON.
class LiteralReader {
 public:
  /// `raw_quote`, if any, encloses strings without escapes. With `keywords`, the outermost value is written
  /// as the `(key=value)` of a Python call.
  explicit LiteralReader(std::string_view raw_quote = {}, bool keywords = false)
      : raw_quote_(raw_quote), keywords_(keywords) {}

  Read push(char byte, std::string& json);

 private:
  enum class State : uint8_t { item, colon, value, comma, word, string, escape, raw_quote, raw_string };
  struct Container {
    char closer;
    bool has_keys;
  };

  Read begin(char byte, std::string& json);
  Read close(std::string& json);
  Read read_word(char byte, std::string& json);
  void read_string(char byte, std::string& json);
  void read_escape(char byte, std::string& json);
  void read_raw_string(char byte, std::string& json);
  void end_scalar() { state_ = in_key_ ? State::colon : State::comma; }

  std::string_view raw_quote_;
  bool keywords_;
  State state_ = State::value;
  std::vector<Container> open_;
  bool in_key_ = false;
  char quote_ = '"';
  std::string gap_;    ///< A comma and spaces, which are written once it is known that an item follows.
  std::string piece_;  ///< An unfinished word, escape or quote.
};

/// Appends one byte of a string's text as JSON writes it.
void append_escaped(std::string& json, char byte);

/// The JSON for a whole text that is a number, a constant, an object or a list.
std::optional<std::string> literal_as_json(std::string_view text);

}  // namespace treadle
