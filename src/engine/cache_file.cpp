#include "engine/cache_file.h"

#include <xxhash.h>

#include <algorithm>

#include "core/error.h"

namespace treadle {
namespace {

constexpr uint32_t kVersion = 1;
constexpr uint64_t kChecksumBytes = sizeof(uint64_t);

struct Preamble {
  char magic[12] = {'t', 'r', 'e', 'a', 'd', 'l', 'e', ' ', 'k', 'v', '\r', '\n'};
  uint32_t version = kVersion;
  uint64_t json_bytes = 0;
  uint64_t token_count = 0;
};

/// The preamble, the description and the tokens, which share one checksum.
std::vector<uint8_t> encode(const CacheFileHeader& header) {
  Json items = Json::array();
  for (const auto& [place, bytes] : header.items)
    items.push_back(Json::array({place.block, place.group, place.filled, bytes}));
  const std::string json = Json::object({{"weights", header.identity.weights},
                                         {"pages", header.identity.pages},
                                         {"key", header.key},
                                         {"note", header.note},
                                         {"items", std::move(items)}})
                               .dump();
  const Preamble preamble{.json_bytes = json.size(), .token_count = header.tokens.size()};
  std::vector<uint8_t> bytes(sizeof preamble + json.size() + header.tokens.size() * sizeof(int32_t));
  std::memcpy(bytes.data(), &preamble, sizeof preamble);
  std::memcpy(&bytes[sizeof preamble], json.data(), json.size());
  std::copy_n(reinterpret_cast<const uint8_t*>(header.tokens.data()), header.tokens.size() * sizeof(int32_t),
              bytes.data() + sizeof preamble + json.size());
  return bytes;
}

uint64_t payload_bytes(const CacheFileHeader& header) {
  uint64_t total = 0;
  for (const CacheFileHeader::Item& item : header.items) total += item.bytes + kChecksumBytes;
  return total;
}

[[noreturn]] void reject_as_damaged(const std::string& path) {
  fail("{} is damaged or cut off; make it again", path);
}

}  // namespace

uint64_t CacheFileHeader::file_bytes() const {
  return encode(*this).size() + kChecksumBytes + payload_bytes(*this);
}

bool CacheFileHeader::fits(const CacheLayout& layout) const {
  return std::ranges::all_of(items, [&](const Item& item) {
    const auto [block, group, filled] = item.place;
    return block >= 0 && filled > 0 && filled <= kPageTokens &&
           int64_t{block} * kPageTokens + filled <= std::ssize(tokens) && group >= PagePlace::kSnapshot &&
           group < std::ssize(layout.groups()) && item.bytes == item.place.bytes(layout);
  });
}

CacheFileWriter::CacheFileWriter(const std::string& path, const CacheFileHeader& header)
    : staged_(StagedPath::file(path)), file_(File::create(staged_.path())) {
  append(encode(header));
}

void CacheFileWriter::append(std::span<const uint8_t> bytes) {
  // Seeded with the offset, so that a page in the wrong place does not pass.
  const uint64_t checksum = XXH3_64bits_withSeed(bytes.data(), bytes.size(), size_);
  file_.write_at(size_, bytes.data(), bytes.size());
  file_.write_at(size_ + bytes.size(), &checksum, kChecksumBytes);
  size_ += bytes.size() + kChecksumBytes;
}

void CacheFileWriter::commit(bool durable) {
  if (durable) file_.sync();
  staged_.commit();
}

void read_cache_item(const std::string& path, uint64_t offset, std::span<uint8_t> bytes) {
  const File file = File::open(path);
  if (offset + bytes.size() + kChecksumBytes > file.size()) reject_as_damaged(path);
  uint64_t checksum = 0;
  file.read_at(offset, bytes.data(), bytes.size());
  file.read_at(offset + bytes.size(), &checksum, kChecksumBytes);
  if (checksum != XXH3_64bits_withSeed(bytes.data(), bytes.size(), offset)) reject_as_damaged(path);
}

CacheFileHeader read_cache_header(const std::string& path) {
  const File file = File::open(path);
  const uint64_t size = file.size();
  Preamble preamble;
  if (size >= sizeof preamble) file.read_at(0, &preamble, sizeof preamble);
  if (size < sizeof preamble || std::memcmp(preamble.magic, Preamble{}.magic, sizeof preamble.magic) != 0) {
    fail("{} is not a Treadle prompt cache; make one with 'treadle cache-prompt'", path);
  }
  if (preamble.version != kVersion) {
    fail("{} has format version {}, and this Treadle reads version {}; upgrade, or make it again", path,
         preamble.version, kVersion);
  }
  if (preamble.json_bytes > size || preamble.token_count > size / sizeof(int32_t)) reject_as_damaged(path);
  std::vector<uint8_t> bytes(sizeof preamble + preamble.json_bytes + preamble.token_count * sizeof(int32_t));
  read_cache_item(path, 0, bytes);

  const Json json =
      Json::parse({reinterpret_cast<const char*>(bytes.data()) + sizeof preamble, preamble.json_bytes}, path);
  CacheFileHeader header{{json["weights"].as_string(), json["pages"].as_string()},
                         json["key"].as_string(),
                         json["note"].as_string(),
                         std::vector<int32_t>(preamble.token_count)};
  std::copy_n(bytes.data() + sizeof preamble + preamble.json_bytes, preamble.token_count * sizeof(int32_t),
              reinterpret_cast<uint8_t*>(header.tokens.data()));
  for (const Json& item : json["items"].as_array()) {
    const auto field = [&](size_t index, int64_t least, int64_t most) {
      const Json::Array& fields = item.as_array();
      if (index >= fields.size() || fields[index].as_integer() < least || fields[index].as_integer() > most)
        reject_as_damaged(path);
      return fields[index].as_integer();
    };
    const auto place = [&](size_t index) { return static_cast<int>(field(index, INT32_MIN, INT32_MAX)); };
    header.items.push_back(
        {{place(0), place(1), place(2)}, static_cast<uint64_t>(field(3, 0, static_cast<int64_t>(size)))});
  }
  if (bytes.size() + kChecksumBytes + payload_bytes(header) != size) reject_as_damaged(path);
  return header;
}

std::vector<uint64_t> item_offsets(const CacheFileHeader& header, uint64_t file_bytes) {
  std::vector<uint64_t> offsets;
  uint64_t offset = file_bytes - payload_bytes(header);
  for (const CacheFileHeader::Item& item : header.items)
    offsets.push_back(std::exchange(offset, offset + item.bytes + kChecksumBytes));
  return offsets;
}

}  // namespace treadle
