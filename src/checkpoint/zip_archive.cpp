#include "checkpoint/zip_archive.h"

#include <algorithm>

#include "checkpoint/byte_reader.h"

namespace treadle {
namespace {

constexpr std::string_view kEntryHeader = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kEnd = "PK\5\6";
constexpr std::string_view kWideEnd = "PK\6\6";
constexpr std::string_view kWideEndLocator = "PK\6\7";
constexpr size_t kEntryHeaderBytes = 30;
constexpr size_t kEndBytes = 22;
constexpr size_t kWideEndBytes = 56;
constexpr size_t kLocatorBytes = 20;
constexpr uint64_t kLargestDirectory = 16 << 20;

void expect(ByteReader& record, std::string_view signature, std::string_view what) {
  if (record.bytes(signature.size()) != signature) fail("{} is not where it should be", what);
}

/// Numbers that do not fit their 32 bits are in an extra field, in this order.
void widen(std::string_view extra_fields, std::initializer_list<uint64_t*> numbers) {
  constexpr uint16_t kZip64 = 1;
  for (ByteReader fields(extra_fields, "an extra field"); !fields.done();) {
    const auto kind = fields.number<uint16_t>();
    ByteReader field(fields.bytes(fields.number<uint16_t>()), "a ZIP64 field");
    for (uint64_t* number : numbers) {
      if (kind == kZip64 && *number == UINT32_MAX) *number = field.number<uint64_t>();
    }
  }
}

std::pair<std::string, ZipArchive::Entry> next_entry(ByteReader& directory) {
  ZipArchive::Entry entry;
  expect(directory, kDirectoryEntry, "an entry of its ZIP directory");
  directory.bytes(4);  // versions
  const bool encrypted = (directory.number<uint16_t>() & 1) != 0;
  entry.plain = directory.number<uint16_t>() == 0 && !encrypted;
  directory.bytes(4);  // time and date
  entry.checksum = directory.number<uint32_t>();
  uint64_t compressed_bytes = directory.number<uint32_t>();
  entry.bytes = directory.number<uint32_t>();
  const auto name_bytes = directory.number<uint16_t>();
  const auto extra_bytes = directory.number<uint16_t>();
  const auto comment_bytes = directory.number<uint16_t>();
  directory.bytes(8);  // disk and attributes
  entry.header_offset = directory.number<uint32_t>();
  const std::string_view name = directory.bytes(name_bytes);
  widen(directory.bytes(extra_bytes), {&entry.bytes, &compressed_bytes, &entry.header_offset});
  directory.bytes(comment_bytes);
  return {std::string(name), entry};
}

uint32_t crc32(std::string_view bytes) {
  uint32_t sum = UINT32_MAX;
  for (const char byte : bytes) {
    sum ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) sum = sum >> 1 ^ (sum & 1) * 0xedb88320;
  }
  return ~sum;
}

}  // namespace

ZipArchive::ZipArchive(const File& file) : file_(file), size_(file.size()) {
  if (read_range(0, std::min<uint64_t>(size_, kEntryHeader.size())) != kEntryHeader)
    fail("it is not a ZIP archive");
  const std::string records = read_directory();
  for (ByteReader directory(records, "its ZIP directory"); !directory.done();) {
    const auto [entry, is_new] = entries_.insert(next_entry(directory));
    if (!is_new) fail("it has two entries named '{:.100}'", entry->first);
  }
}

std::string ZipArchive::read_range(uint64_t offset, uint64_t bytes) const {
  if (offset > size_ || bytes > size_ - offset) fail("it points beyond its end");
  std::string contents(bytes, '\0');
  file_.read_at(offset, contents.data(), bytes);
  return contents;
}

std::string ZipArchive::read_directory() const {
  // A comment may follow the last record.
  const uint64_t tail_bytes = std::min<uint64_t>(size_, kLocatorBytes + kEndBytes + UINT16_MAX);
  const std::string tail = read_range(size_ - tail_bytes, tail_bytes);
  const size_t at = tail.size() < kEndBytes ? std::string::npos : tail.rfind(kEnd, tail.size() - kEndBytes);
  if (at == std::string::npos) fail("it is cut off before its ZIP directory");

  ByteReader end(std::string_view(tail).substr(at), "its last record");
  end.bytes(12);  // disks and counts
  uint64_t bytes = end.number<uint32_t>();
  uint64_t offset = end.number<uint32_t>();
  ByteReader locator(std::string_view(tail).substr(at - std::min(at, kLocatorBytes)), "its ZIP64 locator");
  if (locator.bytes(kWideEndLocator.size()) == kWideEndLocator) {
    locator.bytes(4);  // disk
    const std::string record = read_range(locator.number<uint64_t>(), kWideEndBytes);
    ByteReader wide_end(record, "its ZIP64 record");
    expect(wide_end, kWideEnd, "its ZIP64 record");
    wide_end.bytes(36);  // size, versions, disks and counts
    bytes = wide_end.number<uint64_t>();
    offset = wide_end.number<uint64_t>();
  }
  if (bytes > kLargestDirectory)
    fail("its ZIP directory has {} bytes, and {} is the limit", bytes, kLargestDirectory);
  return read_range(offset, bytes);
}

const ZipArchive::Entry& ZipArchive::find(std::string_view name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) fail("it has no entry '{:.100}'", name);
  return found->second;
}

uint64_t ZipArchive::offset_of(std::string_view name) const {
  const Entry& entry = find(name);
  if (!entry.plain) fail("its entry '{:.100}' is compressed or encrypted", name);
  const std::string record = read_range(entry.header_offset, kEntryHeaderBytes);
  ByteReader header(record, "an entry's header");
  expect(header, kEntryHeader, "an entry's header");
  header.bytes(22);  // what the directory says too
  uint64_t offset = entry.header_offset + kEntryHeaderBytes + header.number<uint16_t>();
  offset += header.number<uint16_t>();
  if (offset > size_ || entry.bytes > size_ - offset)
    fail("its entry '{:.100}' reaches beyond its end", name);
  return offset;
}

std::string ZipArchive::read(std::string_view name, uint64_t most_bytes) const {
  const Entry& entry = find(name);
  if (entry.bytes > most_bytes)
    fail("its entry '{:.100}' has {} bytes, and {} is the limit", name, entry.bytes, most_bytes);
  std::string contents = read_range(offset_of(name), entry.bytes);
  if (entry.checksum != 0 && crc32(contents) != entry.checksum)
    fail("its entry '{:.100}' has a wrong checksum", name);
  return contents;
}

}  // namespace treadle
