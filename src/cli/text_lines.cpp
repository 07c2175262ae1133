#include "cli/text_lines.h"

#include <cerrno>
#include <cstring>

#include "core/error.h"
#include "core/file.h"

namespace treadle {

TextLines::TextLines(const std::string& path) : name_(path == "-" ? "standard input" : path) {
  if (path != "-") {
    stream_.reset(std::fopen(path.c_str(), "rbe"));
    if (!stream_) fail("cannot open {}: {}", path, std::strerror(errno));
  }
  if (!stream_ || std::ftell(stream_.get()) != 0)
    stream_ = copy_to_temporary_file(stream_ ? stream_.get() : stdin);

  using namespace std::string_view_literals;
  for (const auto& [mark, line_feed] : {std::pair{"\xFF\xFE"sv, "\n\0"sv}, {"\xFE\xFF"sv, "\0\n"sv}}) {
    std::string start(mark.size(), '\0');
    rewind();
    if (std::fread(start.data(), 1, start.size(), stream_.get()) != start.size() || start != mark) continue;
    byte_order_mark_ = mark;
    line_feed_ = line_feed;
    break;
  }
  rewind();
}

TextLines::Stream TextLines::copy_to_temporary_file(std::FILE* source) const {
  Stream copy(std::tmpfile(), std::fclose);
  bool written = copy != nullptr;
  char block[1 << 16];
  while (const size_t count = written ? std::fread(block, 1, sizeof block, source) : 0)
    written = std::fwrite(block, 1, count, copy.get()) == count;
  if (std::ferror(source) != 0) fail("cannot read {}: {}", name_, std::strerror(errno));
  if (!written || std::fflush(copy.get()) != 0) {
    fail(ErrorKind::unavailable, "cannot keep a temporary copy of {}: {}; give a file instead", name_,
         std::strerror(errno));
  }
  return copy;
}

std::optional<std::string> TextLines::next() {
  std::string bytes(byte_order_mark_);
  bool ended = false;
  for (int byte = 0; !ended && (byte = getc_unlocked(stream_.get())) != EOF;) {
    bytes += static_cast<char>(byte);
    ended = bytes.size() % line_feed_.size() == 0 && bytes.ends_with(line_feed_);
  }
  if (std::ferror(stream_.get()) != 0) fail("cannot read {}: {}", name_, std::strerror(errno));
  if (bytes == byte_order_mark_) return std::nullopt;
  ++number_;
  try {
    std::string line = decode_text(bytes, name_);
    line.erase(line.find_last_not_of("\r\n") + 1);
    return line;
  } catch (const Error&) {
    fail("{}: line {} is not UTF-8 text; save it as UTF-8", name_, number_);
  }
}

void TextLines::rewind() {
  if (std::fseek(stream_.get(), std::ssize(byte_order_mark_), SEEK_SET) != 0)
    fail("cannot read {}: {}", name_, std::strerror(errno));
  number_ = 0;
}

}  // namespace treadle
