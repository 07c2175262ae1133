#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/error.h"
#include "core/utf8.h"
#include "text/tokenizer/pattern_syntax.h"

namespace treadle::tokenizer {
namespace {

constexpr size_t kBaseSteps = 10'000'000;
constexpr size_t kStepsPerByte = 64;
constexpr size_t kFirstStackBytes = size_t{1} << 20;
constexpr size_t kLargestStackBytes = size_t{1} << 30;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <typename T>
Owned<T> own(T* pointer, void (*release)(T*)) {
  if (pointer == nullptr) fail(ErrorKind::out_of_memory, "no memory is left for the tokenizer's pattern");
  return {pointer, release};
}

std::string describe(int error) {
  std::array<char, 256> message{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  return message.data();
}

Owned<pcre2_code> compile(const std::string& source) {
  const auto context = own(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, context.get());
  if (code == nullptr) fail("{}", describe(error));
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // where this fails, matching falls back to the interpreter
  return own(code, pcre2_code_free);
}

/// The working memory of one pass over a text.
class Search {
 public:
  Search(const pcre2_code* code, std::string_view text) : code_(code), text_(text) {}

  bool find_from(size_t start) {
    int result = match(start);
    if (result == PCRE2_ERROR_MATCHLIMIT || result == PCRE2_ERROR_JIT_STACKLIMIT) {
      raise_limits();
      result = match(start);
    }
    if (result < 0 && result != PCRE2_ERROR_NOMATCH) {
      fail("the tokenizer's pattern cannot split this text: {}", describe(result));
    }
    return result >= 0;
  }

  size_t begin() const { return pcre2_get_ovector_pointer(match_.get())[0]; }
  size_t end() const { return pcre2_get_ovector_pointer(match_.get())[1]; }

 private:
  int match(size_t start) {
    return pcre2_match(code_, reinterpret_cast<PCRE2_SPTR>(text_.data()), text_.size(), start,
                       PCRE2_NO_UTF_CHECK, match_.get(), context_.get());
  }

  /// Only very long matches need more than PCRE2's default stack and step count, so both come on demand.
  void raise_limits() {
    context_ = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
    const size_t steps = std::min<size_t>(kBaseSteps + kStepsPerByte * text_.size(), UINT32_MAX);
    pcre2_set_match_limit(context_.get(), static_cast<uint32_t>(steps));
    stack_ = own(pcre2_jit_stack_create(kFirstStackBytes, kLargestStackBytes, nullptr), pcre2_jit_stack_free);
    pcre2_jit_stack_assign(context_.get(), nullptr, stack_.get());
  }

  const pcre2_code* code_;
  std::string_view text_;
  Owned<pcre2_match_data> match_ = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  Owned<pcre2_match_context> context_{nullptr, nullptr};
  Owned<pcre2_jit_stack> stack_{nullptr, nullptr};
};

}  // namespace

class Pattern::Regex {
 public:
  explicit Regex(std::string_view source) : code_(compile(to_pcre2_syntax(source))) {}

  void for_each_match(std::string_view text, const OnMatch& on_match) const {
    Search search(code_.get(), text);
    size_t previous_end = std::string_view::npos;
    for (size_t start = 0; search.find_from(start);) {
      // An empty match right after another match does not count.
      if (search.end() != previous_end) {
        on_match(search.begin(), search.end());
        start = previous_end = search.end();
      } else if (start < text.size()) {
        start += decode_utf8(text.substr(start)).length;
      } else {
        break;
      }
    }
  }

 private:
  Owned<pcre2_code> code_;
};

Pattern Pattern::read(const Field& field) {
  if (const Field text = field["String"]; !text.is_null()) return literal(text.string());
  const Field expression = field["Regex"];
  const std::string& source = expression.string();
  try {
    return regex(source);
  } catch (const Error& error) {
    expression.reject(fmt::format("not a usable regular expression: {}", error.what()));
  }
}

Pattern Pattern::literal(std::string text) {
  if (text.empty()) return regex("");
  Pattern pattern;
  pattern.literal_ = std::move(text);
  return pattern;
}

Pattern Pattern::regex(std::string_view source) {
  Pattern pattern;
  pattern.regex_ = std::make_shared<Regex>(source);
  return pattern;
}

void Pattern::for_each_match(std::string_view text, const OnMatch& on_match) const {
  if (text.empty()) return;
  if (regex_ != nullptr) return regex_->for_each_match(text, on_match);
  for (size_t at = 0; (at = text.find(literal_, at)) != std::string_view::npos; at += literal_.size()) {
    on_match(at, at + literal_.size());
  }
}

}  // namespace treadle::tokenizer
