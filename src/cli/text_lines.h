#pragma once

#include <cstdio>
#include <memory>
#include <optional>
#include <string>

namespace treadle {

/// A text file in UTF-8 or UTF-16, read a line at a time and as often as needed.
class TextLines {
 public:
  /// "-" is standard input. What cannot be read twice, such as a pipe, is first copied to a temporary file.
  explicit TextLines(const std::string& path);

  const std::string& name() const { return name_; }
  /// Of the line that was read last, counting from 1.
  size_t number() const { return number_; }

  /// In UTF-8 and without its ending; nothing at the end of the file.
  std::optional<std::string> next();
  void rewind();

 private:
  using Stream = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

  Stream copy_to_temporary_file(std::FILE* source) const;

  std::string name_;
  Stream stream_{nullptr, std::fclose};
  std::string_view byte_order_mark_;
  std::string_view line_feed_ = "\n";
  size_t number_ = 0;
};

}  // namespace treadle
