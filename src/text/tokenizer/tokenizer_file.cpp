#include "text/tokenizer/tokenizer_file.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "core/file.h"
#include "core/utf8.h"

namespace treadle::tokenizer {

/// Walks the two outer objects and the long lists, and leaves every other value to Json::parse.
class TokenizerFile::Reader {
 public:
  explicit Reader(TokenizerFile& file)
      : file_(file), at_(file.text_.c_str()), end_(at_ + file.text_.size()) {}

  void read_document() {
    if (peek() != '{') fail("{}: expected an object", file_.path_);
    each_member([&](std::string_view key) {
      file_.json_.set(std::string(key), key == "model" && peek() == '{' ? model() : value());
    });
    peek();
    expect(at_ == end_);
  }

 private:
  void expect(bool satisfied) const {
    if (!satisfied) fail("{}: invalid JSON", file_.path_);
  }

  /// The next character that is not whitespace. The text's terminating null ends every scan.
  char peek() {
    while (*at_ == ' ' || *at_ == '\n' || *at_ == '\r' || *at_ == '\t') ++at_;
    return *at_;
  }

  bool consume(char mark) {
    if (peek() != mark) return false;
    ++at_;
    return true;
  }

  template <typename ReadItem>
  void each_item(char open, char close, const ReadItem& read_item) {
    expect(consume(open));
    if (consume(close)) return;
    do {
      read_item();
    } while (consume(','));
    expect(consume(close));
  }

  template <typename ReadValue>
  void each_member(const ReadValue& read_value) {
    each_item('{', '}', [&] {
      const std::string_view key = string();
      expect(consume(':'));
      read_value(key);
    });
  }

  std::string_view string() {
    expect(consume('"'));
    const char* begin = at_;
    bool escaped = false;
    bool ascii = true;
    for (; *at_ != '"'; ++at_) {
      if (*at_ == '\\') {
        escaped = true;
        ++at_;
      }
      expect(static_cast<unsigned char>(*at_) >= ' ');
      ascii &= static_cast<unsigned char>(*at_) < 0x80;
    }
    const std::string_view text(begin, at_++);
    if (escaped) return file_.unescaped_.emplace_back(Json::parse({begin - 1, at_}).as_string());
    expect(ascii || valid_utf8_prefix(text) == text.size());
    return text;
  }

  Json value() {
    const char* begin = at_;
    for (int depth = 0; depth > 0 || (peek() != ',' && peek() != '}');) {
      if (peek() == '"') {
        string();
        continue;
      }
      expect(at_ != end_);
      if (*at_ == '{' || *at_ == '[') ++depth;
      if (*at_ == '}' || *at_ == ']') --depth;
      ++at_;
    }
    return Json::parse({begin, at_});
  }

  Json model() {
    Json settings = Json::object();
    each_member([&](std::string_view key) {
      Json& member = settings.set(std::string(key), nullptr);
      if (key == "vocab" && peek() == '{') {
        each_member([&](std::string_view token) { read_id(token); });
        member = Json::object();
      } else if (key == "merges" && peek() == '[') {
        each_item('[', ']', [&] { read_merge(); });
        member = Json::array();
      } else {
        member = value();
      }
    });
    return settings;
  }

  void read_id(std::string_view token) {
    peek();
    int32_t id = -1;
    at_ = std::from_chars(at_, end_, id).ptr;
    if (id < 0 || id > kLargestCount || (peek() != ',' && peek() != '}')) {
      fail("{}: model.vocab: the id of {} is not an integer from 0 to {}", file_.path_, Json(token).dump(),
           kLargestCount);
    }
    file_.vocab_.push_back({token, id});
  }

  /// A merge is written as "left right" or as ["left", "right"].
  void read_merge() {
    const auto require = [&](bool satisfied) {
      if (!satisfied) fail("{}: model.merges[{}]: expected two tokens", file_.path_, file_.merges_.size());
    };
    if (consume('[')) {
      require(peek() == '"');
      const std::string_view left = string();
      require(consume(',') && peek() == '"');
      const std::string_view right = string();
      require(consume(']'));
      return file_.merges_.push_back({left, right});
    }
    require(peek() == '"');
    const std::string_view line = string();
    if (line.starts_with("#version")) return;
    require(std::ranges::count(line, ' ') == 1);
    const size_t space = line.find(' ');
    file_.merges_.push_back({line.substr(0, space), line.substr(space + 1)});
  }

  TokenizerFile& file_;
  const char* at_;
  const char* end_;
};

TokenizerFile::TokenizerFile(std::string path) : path_(std::move(path)), text_(read_file(path_)) {
  if (!text_.starts_with('{')) text_ = decode_text(text_, path_);
  try {
    Reader(*this).read_document();
  } catch (const Error&) {
    Json::parse(text_, path_);  // if the syntax is at fault, this error gives the line and column
    throw;
  }
}

}  // namespace treadle::tokenizer
