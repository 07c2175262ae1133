#pragma once

#include <memory>
#include <optional>
#include <sstream>
#include <string>

namespace treadle {

/// Reads lines from standard input: with editing and history on a terminal, and plainly from a pipe.
class LineReader {
 public:
  LineReader();
  ~LineReader();

  bool interactive() const { return editor_ != nullptr; }
  /// Without its line ending. Nothing at the end of the input, and an empty line after Ctrl-C.
  std::optional<std::string> read();
  /// Whether Ctrl-C ended the last read.
  bool interrupted() const;

 private:
  struct Editor;
  std::optional<std::string> read_plain();

  std::unique_ptr<Editor> editor_;
  std::istringstream decoded_;  ///< All of an input that came in UTF-16.
  size_t line_number_ = 0;
};

}  // namespace treadle
