#include "text/tokenizer/pre_tokenizer.h"

#include "core/utf8.h"
#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/pattern.h"

namespace treadle::tokenizer {
namespace {

using Step = PreTokenizer::Step;
using OnPiece = PreTokenizer::OnPiece;

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kWordsAndSymbols = R"([\w\u200C\u200D]+|[^\w\u200C\u200D\s]+)";
constexpr std::string_view kPunctuation = R"([\p{P}$+<=>^`|~])";
// `tokenizers` takes its digits from Unicode 17.
constexpr std::string_view kDigit = R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";

/// What becomes of a delimiter.
enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Behavior read_behavior(const Field& field) {
  const std::string name = field.string_or("Isolated");
  if (name == "Removed") return Behavior::removed;
  if (name == "Isolated") return Behavior::isolated;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  if (name == "Contiguous") return Behavior::contiguous;
  field.reject(field.json().dump() + " is not supported");
}

/// Makes pieces from a text's consecutive stretches, each of which is a delimiter or not.
class Cutter {
 public:
  Cutter(Piece whole, Behavior behavior, const OnPiece& on_piece)
      : whole_(whole), behavior_(behavior), on_piece_(on_piece) {}

  size_t position() const { return end_; }

  void add_stretch(size_t end, bool is_delimiter) {
    if (!joins_previous(is_delimiter)) flush();
    end_ = end;
    if (is_delimiter && behavior_ == Behavior::removed) begin_ = end;
    after_delimiter_ = is_delimiter;
  }

  void flush() {
    if (begin_ < end_)
      on_piece_({whole_.text.substr(begin_, end_ - begin_), whole_.starts_input && begin_ == 0});
    begin_ = end_;
  }

 private:
  bool joins_previous(bool is_delimiter) const {
    if (behavior_ == Behavior::merged_with_previous) return is_delimiter && !after_delimiter_;
    if (behavior_ == Behavior::merged_with_next) return after_delimiter_ && !is_delimiter;
    return behavior_ == Behavior::contiguous && is_delimiter == after_delimiter_;
  }

  Piece whole_;
  Behavior behavior_;
  const OnPiece& on_piece_;
  size_t begin_ = 0;
  size_t end_ = 0;
  bool after_delimiter_ = false;
};

/// With `invert`, the delimiters are what lies between the matches.
Step split(const Pattern& pattern, Behavior behavior, bool invert = false) {
  return [pattern, behavior, invert](Piece piece, const OnPiece& on_piece) {
    Cutter cutter(piece, behavior, on_piece);
    pattern.for_each_match(piece.text, [&cutter, invert](size_t begin, size_t end) {
      if (cutter.position() < begin) cutter.add_stretch(begin, invert);
      cutter.add_stretch(end, !invert);
    });
    if (cutter.position() < piece.text.size()) cutter.add_stretch(piece.text.size(), invert);
    cutter.flush();
  };
}

Step split(std::string_view regex, Behavior behavior, bool invert = false) {
  return split(Pattern::regex(regex), behavior, invert);
}

void add_prefix_space(Piece piece, const OnPiece& on_piece) {
  if (piece.text.starts_with(' ')) return on_piece(piece);
  on_piece({" " + std::string(piece.text), piece.starts_input});
}

void spell_bytes(Piece piece, const OnPiece& on_piece) {
  on_piece({to_byte_alphabet(piece.text), piece.starts_input});
}

std::vector<Step> byte_level(const Field& step) {
  std::vector<Step> steps;
  if (step["add_prefix_space"].bool_or(true)) steps.emplace_back(add_prefix_space);
  if (step["use_regex"].bool_or(true)) steps.push_back(split(kGpt2Words, Behavior::isolated));
  steps.emplace_back(spell_bytes);
  return steps;
}

std::vector<Step> metaspace(const Field& step) {
  const Metaspace settings(step);
  std::vector<Step> steps;
  steps.emplace_back([settings](Piece piece, const OnPiece& on_piece) {
    const bool wants_prefix = settings.prepend == Metaspace::Prepend::always ||
                              (settings.prepend == Metaspace::Prepend::first && piece.starts_input);
    const bool has_prefix = piece.text.starts_with(' ') || piece.text.starts_with(settings.replacement);
    std::string text = wants_prefix && !has_prefix ? settings.replacement : "";
    for (const char& byte : piece.text)
      text += byte == ' ' ? settings.replacement : std::string_view(&byte, 1);
    on_piece({text, piece.starts_input});
  });
  if (step["split"].bool_or(true)) {
    steps.push_back(split(Pattern::literal(settings.replacement), Behavior::merged_with_next));
  }
  return steps;
}

std::vector<Step> read_step(const Field& step) {
  const std::string& type = step.type();
  if (type == "ByteLevel") return byte_level(step);
  if (type == "Metaspace") return metaspace(step);
  if (type == "Split") {
    return {split(Pattern::read(step["pattern"]), read_behavior(step["behavior"]),
                  step["invert"].bool_or(false))};
  }
  if (type == "Digits") {
    return {
        split(kDigit, step["individual_digits"].bool_or(false) ? Behavior::isolated : Behavior::contiguous)};
  }
  if (type == "Punctuation") return {split(kPunctuation, read_behavior(step["behavior"]))};
  if (type == "Whitespace") return {split(kWordsAndSymbols, Behavior::removed, true)};
  if (type == "WhitespaceSplit") return {split(R"(\s+)", Behavior::removed)};
  if (type == "BertPreTokenizer")
    return {split(R"(\s+)", Behavior::removed), split(kPunctuation, Behavior::isolated)};
  if (type == "CharDelimiterSplit")
    return {split(Pattern::literal(step["delimiter"].string()), Behavior::removed)};
  step.reject_type();
}

Metaspace::Prepend read_prepend(const Field& component) {
  if (!component["add_prefix_space"].bool_or(true)) return Metaspace::Prepend::never;  // the older spelling
  const Field scheme = component["prepend_scheme"];
  const std::string name = scheme.string_or("always");
  if (name == "always") return Metaspace::Prepend::always;
  if (name == "first") return Metaspace::Prepend::first;
  if (name == "never") return Metaspace::Prepend::never;
  scheme.reject(scheme.json().dump() + " is not one of always, first and never");
}

}  // namespace

Metaspace::Metaspace(const Field& component)
    : replacement(component["replacement"].string()), prepend(read_prepend(component)) {
  if (replacement.empty() || decode_utf8(replacement).length != std::ssize(replacement))
    component["replacement"].reject("expected a character");
}

PreTokenizer::PreTokenizer(const Field& component) {
  int lengthening = 0;
  for (const Field& field : steps_of(component, "pretokenizers")) {
    if ((field.type() == "ByteLevel" || field.type() == "Metaspace") && ++lengthening > 3)
      field.reject("at most 3 steps may be ByteLevel or Metaspace, since each lengthens the text");
    for (Step& step : read_step(field)) steps_.push_back(std::move(step));
  }
}

void PreTokenizer::run_from(size_t step, Piece piece, const OnPiece& on_word) const {
  if (step == steps_.size()) return on_word(piece);
  const auto next = [&](Piece part) { run_from(step + 1, part, on_word); };
  steps_[step](piece, std::cref(next));  // by reference, so that std::function does not allocate
}

}  // namespace treadle::tokenizer
