#include "text/reply/call_body.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/error.h"
#include "text/reply/literal_reader.h"

namespace treadle {
namespace {

using enum ValueTypes::Bit;

/// An object, or Python's keyword arguments.
class LiteralBody : public CallBody {
 public:
  explicit LiteralBody(const ToolFormat& format)
      : opener_(format.body == ToolFormat::Body::keywords ? '(' : '{'),
        reader_(format.raw_quote, opener_ == '(') {}

  Read push(char byte, std::string& json) override {
    if (!started_ && is_space(byte)) return Read::more;
    if (!std::exchange(started_, true) && byte != opener_) return Read::failed;
    return reader_.push(byte, json);
  }

 private:
  char opener_;
  LiteralReader reader_;
  bool started_ = false;
};

/// The text of a JSON string, or nothing for other values.
std::optional<std::string> text_of(std::string_view json) {
  try {
    return Json::parse(json).as_string();
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// An object that holds the name and the arguments, in either order. A LiteralBody first makes it plain JSON.
class ObjectBody : public CallBody {
 public:
  explicit ObjectBody(const ToolFormat& format) : format_(format), object_(format) {}

  Read push(char byte, std::string& json) override {
    std::string plain;
    const Read read = object_.push(byte, plain);
    for (const char next : plain) {
      if (!take(next)) return Read::failed;
    }
    if (read == Read::done && !has_arguments_ && !format_.is_bare) accept_arguments("{}");
    if (!name_.empty()) json += std::exchange(arguments_, {});
    return read == Read::done && !finish(json) ? Read::failed : read;
  }

  bool finish(std::string& /*json*/) override { return !name_.empty() && has_arguments_; }

 private:
  bool take(char byte) {
    const bool is_markup = !in_string_;
    in_string_ ^= byte == '"' && !escaped_;
    escaped_ = byte == '\\' && !escaped_;
    if (is_markup && (byte == '{' || byte == '[') && ++depth_ == 1) return true;
    if (is_markup && depth_ == 1) {
      if (byte == ':') return begin_member();
      if (byte == ',' || byte == '}') return end_member();
      if (is_space(byte)) return true;
    }
    streams_ |= in_arguments_ && piece_.empty() && byte == '{';
    (streams_ ? arguments_ : piece_) += byte;
    if (is_markup && (byte == '}' || byte == ']') && --depth_ == 1) has_arguments_ |= streams_;
    return true;
  }

  bool begin_member() {
    key_ = text_of(std::exchange(piece_, {})).value_or("");
    const bool is_keyed = format_.body == ToolFormat::Body::keyed_object;
    if (is_keyed && name_.empty()) name_ = key_;
    const bool names_arguments = is_keyed || key_ == "arguments" || key_ == "parameters";
    in_arguments_ = names_arguments && !has_arguments_;
    return !format_.is_bare || names_arguments || key_ == format_.name_key || key_ == "type" || key_ == "id";
  }

  bool end_member() {
    const std::string value = std::exchange(piece_, {});
    streams_ = false;
    if (!std::exchange(in_arguments_, false)) {
      if (name_.empty() && key_ == format_.name_key) name_ = text_of(value).value_or("");
      return true;
    }
    if (has_arguments_) return true;
    // Some models write null, or the object encoded as a string.
    const auto decoded =
        value == "null" || value == "\"\"" ? "{}" : literal_as_json(text_of(value).value_or(""));
    if (decoded && decoded->starts_with('{')) accept_arguments(*decoded);
    return has_arguments_;
  }

  void accept_arguments(std::string json) {
    arguments_ = std::move(json);
    has_arguments_ = true;
  }

  const ToolFormat& format_;
  LiteralBody object_;
  int depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
  std::string key_;
  std::string piece_;      ///< The key or value being read, unless it streams.
  std::string arguments_;  ///< Held until the name is known.
  bool in_arguments_ = false;
  bool streams_ = false;
  bool has_arguments_ = false;
};

/// Writes untyped text as the JSON value that a schema calls for, as early as its type is certain.
class TypedValue {
 public:
  explicit TypedValue(ValueTypes types) : types_(types) {}

  bool push(char byte, std::string& json) {
    if (is_string_) {
      append_escaped(json, byte);
    } else if (container_) {
      if (read_ == Read::more) return (read_ = container_->push(byte, json)) != Read::failed;
      return is_space(byte);
    } else if (!types_.has(kString) && opens_container(byte) && trimmed(held_).empty()) {
      container_.emplace().push(byte, json);
    } else {
      held_ += byte;
      if (types_.has(kString) && !may_be_literal()) begin_string(json);
    }
    return true;
  }

  bool finish(std::string& json) {
    if (container_) return read_ == Read::done;
    if (const auto literal = is_string_ ? std::nullopt : typed_literal()) {
      json += *literal;
      return true;
    }
    if (!is_string_) begin_string(json);
    json += '"';
    return true;
  }

 private:
  bool opens_container(char byte) const {
    return (byte == '{' && types_.has(kObject)) || (byte == '[' && types_.has(kArray));
  }

  bool may_be_literal() const {
    constexpr size_t kLongestScalar = 32;
    if (types_.bits == kString) return false;
    const std::string_view text = trimmed(held_);
    return text.size() <= kLongestScalar || opens_container(text[0]);
  }

  std::optional<std::string> typed_literal() const {
    std::optional<std::string> json = literal_as_json(held_);
    if (!json) return json;
    const char first = json->front();
    unsigned type = first == 'n' ? kNull : first == 't' || first == 'f' ? kBoolean : kInteger;
    if (first == '{' || first == '[') type = first == '{' ? kObject : kArray;
    if (const size_t point = json->find_first_of(".eE"); type == kInteger && point != std::string::npos) {
      const bool is_whole =
          (*json)[point] == '.' && json->find_first_not_of('0', point + 1) == std::string::npos;
      if (is_whole && types_.has(kInteger) && !types_.has(kReal)) return json->substr(0, point);
      type = kReal;
    }
    return types_.has(type) || !types_.has(kString) ? json : std::nullopt;
  }

  void begin_string(std::string& json) {
    is_string_ = true;
    json += '"';
    for (const char byte : held_) append_escaped(json, byte);
  }

  ValueTypes types_;
  std::string held_;
  bool is_string_ = false;
  std::optional<LiteralReader> container_;
  Read read_ = Read::more;
};

/// Arguments between tags, up to and with the call's closing tag.
class TaggedBody : public CallBody {
 public:
  TaggedBody(const ToolFormat& format, const Tool* tool) : format_(format), tool_(tool) {}

  Read push(char byte, std::string& json) override {
    if (value_) return read_value(byte, json);
    seen_ += byte;
    return in_key_ ? read_key(json) : read_tag(seen_, json);
  }

  bool finish(std::string& json) override {
    if (in_key_ || count_ == 0) return false;
    if (value_ && (!after_value_close() || !value_->finish(json))) return false;
    json += '}';
    return true;
  }

 private:
  Read read_tag(std::string_view tag, std::string& json) {
    const Match key = match_loosely(tag, format_.key_open);
    const Match end = match_loosely(tag, format_.call_close);
    if (key == Match::no && end == Match::no) return Read::failed;
    if (key != Match::whole && end != Match::whole) return Read::more;
    seen_.clear();
    if (count_ == 0) json += '{';
    in_key_ = key == Match::whole;
    if (in_key_) return Read::more;
    json += '}';
    return Read::done;
  }

  Read read_key(std::string& json) {
    const size_t end = seen_.find(format_.key_close[0]);
    if (end == std::string::npos) return Read::more;
    const Match plain = match_loosely(std::string_view(seen_).substr(end), format_.key_close);
    const Match marked = match_loosely(std::string_view(seen_).substr(end), format_.json_key_close);
    if (plain == Match::no && marked == Match::no) return Read::failed;
    if (plain != Match::whole && marked != Match::whole) return Read::more;

    const std::string_view key = trimmed(std::string_view(seen_).substr(0, end));
    ValueTypes types = tool_ != nullptr ? tool_->types_of(key) : ValueTypes();
    if (!format_.json_key_close.empty())
      types.bits = plain == Match::whole ? unsigned{kString} : types.bits & ~unsigned{kString};
    if (count_++ > 0) json += ", ";
    append_json_string(json, key);
    json += ": ";
    value_.emplace(types);
    seen_.clear();
    in_key_ = false;
    at_value_start_ = true;
    return Read::more;
  }

  /// A closing tag ends the value only if another tag of the call follows, so a value may quote it.
  Read read_value(char byte, std::string& json) {
    if (std::exchange(at_value_start_, false) && format_.padding.starts_with(byte)) return Read::more;
    for (seen_ += byte; !seen_.empty(); seen_.erase(0, 1)) {
      if (const auto tag = after_value_close()) {
        const Match next =
            std::max(match_loosely(*tag, format_.key_open), match_loosely(*tag, format_.call_close));
        if (next == Match::partial) return Read::more;
        if (next == Match::whole) {
          if (!value_->finish(json)) return fail_value();
          value_.reset();
          return read_tag(*tag, json);
        }
      } else if (trimmed(format_.value_close).starts_with(unpadded())) {
        return Read::more;
      }
      if (!value_->push(seen_[0], json)) return fail_value();
    }
    return Read::more;
  }

  Read fail_value() {
    seen_.clear();
    return Read::failed;
  }

  std::string_view unpadded() const {
    return std::string_view(seen_).substr(seen_.starts_with(format_.padding) ? format_.padding.size() : 0);
  }

  std::optional<std::string_view> after_value_close() const {
    const std::string_view close = trimmed(format_.value_close);
    return unpadded().starts_with(close) ? std::optional(unpadded().substr(close.size())) : std::nullopt;
  }

  const ToolFormat& format_;
  const Tool* tool_;
  std::string seen_;  ///< Bytes that may be markup.
  int count_ = 0;
  bool in_key_ = false;
  bool at_value_start_ = false;
  std::optional<TypedValue> value_;
};

}  // namespace

std::unique_ptr<CallBody> CallBody::make(const ToolFormat& format, const std::vector<Tool>& tools,
                                         std::string name) {
  std::unique_ptr<CallBody> body;
  if (format.has_name_in_body()) {
    body = std::make_unique<ObjectBody>(format);
  } else if (format.body == ToolFormat::Body::tags) {
    body = std::make_unique<TaggedBody>(format, find_tool(tools, name));
  } else {
    body = std::make_unique<LiteralBody>(format);
  }
  body->name_ = std::move(name);
  return body;
}

}  // namespace treadle
