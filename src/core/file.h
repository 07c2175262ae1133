#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/json.h"

namespace treadle {

/// An open file. Every failure throws an error that names the path. Reads and writes at an offset may run
/// on several threads at once.
class File {
 public:
  static File open(const std::string& path);
  /// Makes an empty file, replacing any that is there.
  static File create(const std::string& path);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const std::string& path() const { return path_; }
  uint64_t size() const;
  void read_at(uint64_t offset, void* target, size_t bytes) const;
  /// Reads to the end, also from a pipe.
  std::string read_all() const;
  void write_at(uint64_t offset, const void* source, size_t bytes) const;
  /// Waits until the contents are on the disk; a full disk may show only here.
  void sync() const;

 private:
  File(int descriptor, std::string path) : descriptor_(descriptor), path_(std::move(path)) {}

  int descriptor_;
  std::string path_;
};

/// Whether the path leads to anything; a dangling link does not.
bool path_exists(const std::string& path);
bool is_directory(const std::string& path);

std::string read_file(const std::string& path);
void write_file(const std::string& path, std::string_view contents);

/// Turns text as editors save it (UTF-8 with or without a BOM, UTF-16 with one) into plain UTF-8.
/// Anything else is an error that names `source` and the line. Line endings stay as they are.
std::string decode_text(std::string_view bytes, std::string_view source);
std::string read_text_file(const std::string& path);
Json read_json_file(const std::string& path);

}  // namespace treadle
