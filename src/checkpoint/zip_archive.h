#pragma once

#include <map>
#include <string>

#include "core/file.h"

namespace treadle {

/// The directory of a ZIP or ZIP64 file. Only entries that are stored as they are can be read. Errors say
/// what is wrong, and leave it to the caller to name the file.
class ZipArchive {
 public:
  struct Entry {
    uint64_t header_offset = 0;
    uint64_t bytes = 0;
    uint32_t checksum = 0;
    bool plain = false;  ///< Neither compressed nor encrypted.
  };
  using Entries = std::map<std::string, Entry, std::less<>>;

  explicit ZipArchive(const File& file);

  const Entries& entries() const { return entries_; }
  const Entry& find(std::string_view name) const;
  /// Where an entry's contents start. All of them are within the file.
  uint64_t offset_of(std::string_view name) const;
  /// Checks the checksum too, if the writer made one.
  std::string read(std::string_view name, uint64_t most_bytes) const;

 private:
  std::string read_range(uint64_t offset, uint64_t bytes) const;
  std::string read_directory() const;

  const File& file_;
  uint64_t size_;
  Entries entries_;
};

}  // namespace treadle
