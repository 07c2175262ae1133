#include <fmt/core.h>

#include <cmath>

#include "core/json.h"

namespace treadle {
namespace {

std::string real_text(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  std::string text = fmt::format("{}", value);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return text;
}

class Writer {
 public:
  explicit Writer(int indent) : indent_(indent) {}

  void write(const Json& value, int depth) {
    if (value.is_array()) {
      sequence("[]", value.as_array(), depth, [&](const Json& item) { write(item, depth + 1); });
    } else if (value.is_object()) {
      sequence("{}", value.as_object(), depth, [&](const Json::Member& member) {
        append_json_string(out_, member.first);
        out_ += indent_ > 0 ? ": " : ":";
        write(member.second, depth + 1);
      });
    } else if (value.is_string()) {
      append_json_string(out_, value.as_string());
    } else if (value.is_number()) {
      out_ += value.is_integer() ? std::to_string(value.as_integer()) : real_text(value.as_number());
    } else if (value.is_bool()) {
      out_ += value.as_bool() ? "true" : "false";
    } else {
      out_ += "null";
    }
  }

  std::string take() { return std::move(out_); }

 private:
  void new_line(int depth) {
    if (indent_ == 0) return;
    out_ += '\n';
    out_.append(static_cast<size_t>(depth) * indent_, ' ');
  }

  template <typename Items, typename WriteItem>
  void sequence(std::string_view brackets, const Items& items, int depth, WriteItem write_item) {
    out_ += brackets[0];
    for (const auto& item : items) {
      if (&item != items.data()) out_ += ',';
      new_line(depth + 1);
      write_item(item);
    }
    if (!items.empty()) new_line(depth);
    out_ += brackets[1];
  }

  int indent_;
  std::string out_;
};

}  // namespace

void append_json_string(std::string& out, std::string_view text) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  out += '"';
  for (const char c : text) {
    if (static_cast<unsigned char>(c) >= ' ' && c != '"' && c != '\\') {
      out += c;
    } else if (const size_t index = kEscaped.find(c); index != std::string_view::npos) {
      out += '\\';
      out += kLetters[index];
    } else {
      out += fmt::format("\\u{:04x}", static_cast<int>(c));
    }
  }
  out += '"';
}

std::string Json::dump(int indent) const {
  Writer writer(indent);
  writer.write(*this, 0);
  return writer.take();
}

}  // namespace treadle
