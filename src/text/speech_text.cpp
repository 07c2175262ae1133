#include "text/speech_text.h"

#include <algorithm>
#include <optional>
#include <set>
#include <span>

#include "core/error.h"
#include "core/utf8.h"

namespace treadle {
namespace {

using Pieces = std::vector<std::string_view>;

constexpr size_t kPartBytes = 300;
constexpr size_t kPartSpeakers = 3;
// A longer span could not be said in one part. The bound also keeps unclosed tags from taking quadratic time.
constexpr size_t kLongestSpan = 4096;
constexpr size_t kNone = std::string_view::npos;

constexpr std::string_view kSpeakerOpening = "<|speaker";
constexpr std::string_view kStructuralTags[] = {"<|im_start|>", "<|im_end|>",     "<|voice|>",
                                                "<|text|>",     "<|interleave|>", "<|semantic:"};
constexpr std::u32string_view kSentenceEnds = U".!?;。！？；…\n";
/// For a sentence that is too long, from the best place to cut to the worst. The last is after any character.
constexpr std::u32string_view kLesserCuts[] = {U",:，：、", U" ", U""};

bool is_digit(char letter) {
  return letter >= '0' && letter <= '9';
}

bool is_white_space(char32_t code) {
  constexpr std::u32string_view kSingles = U" \x85\xA0\x1680\x2028\x2029\x202F\x205F\x3000";
  return (code >= 0x9 && code <= 0xD) || (code >= 0x2000 && code <= 0x200A) || kSingles.find(code) != kNone;
}

size_t leading_space(std::string_view text) {
  size_t at = 0;
  while (at < text.size() && is_white_space(decode_utf8(text.substr(at)).code_point))
    at += decode_utf8(text.substr(at)).length;
  return at;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(leading_space(text));
  size_t end = 0;
  for (size_t at = 0; at < text.size();) {
    const Utf8Character character = decode_utf8(text.substr(at));
    at += character.length;
    if (!is_white_space(character.code_point)) end = at;
  }
  return text.substr(0, end);
}

std::string speaker_tag(int speaker) {
  return fmt::format("{}:{}|>", kSpeakerOpening, speaker);
}

std::optional<int> leading_speaker(std::string_view text) {
  for (int speaker = 0; speaker < kMostSpeakers && text.starts_with(kSpeakerOpening); ++speaker) {
    if (text.starts_with(speaker_tag(speaker))) return speaker;
  }
  return std::nullopt;
}

/// The length of the span that `text` starts with and that must stay whole; 0 if there is none.
size_t whole_span(std::string_view text) {
  text = text.substr(0, kLongestSpan);
  const auto through = [&](size_t at, std::string_view closing) {
    return at != kNone && text.substr(at).starts_with(closing) ? at + closing.size() : 0;
  };
  if (text.starts_with('[')) return through(text.find_first_of("[]", 1), "]");
  if (text.starts_with("<|")) return through(text.find_first_of("|>", 2), "|>");
  const auto is_letter = [](char letter) { return (letter | 0x20) >= 'a' && (letter | 0x20) <= 'z'; };
  if (text.size() < 2 || text[0] != '<' || !is_letter(text[1])) return 0;
  size_t end = 2;
  while (end < text.size() &&
         (is_letter(text[end]) || is_digit(text[end]) || text[end] == '_' || text[end] == '-'))
    ++end;
  const std::string closing = fmt::format("</{}>", text.substr(1, end - 1));
  return through(text.find(closing, text.find('>')), closing);
}

Pieces cut_after(std::string_view text, std::u32string_view marks) {
  Pieces pieces;
  size_t start = 0;
  for (size_t at = 0; at < text.size();) {
    const Utf8Character character = decode_utf8(text.substr(at));
    const bool in_number =
        text[at] == '.' && at > 0 && at + 1 < text.size() && is_digit(text[at - 1]) && is_digit(text[at + 1]);
    at += character.length;
    const bool cuts = marks.empty()
                          ? at == text.size() || at + decode_utf8(text.substr(at)).length > start + kPartBytes
                          : at == text.size() || (marks.find(character.code_point) != kNone && !in_number);
    if (cuts) pieces.push_back(text.substr(start, at - start));
    if (cuts) start = at;
  }
  return pieces;
}

void add_fitting(Pieces& pieces, std::string_view text, std::span<const std::u32string_view> cuts) {
  if (text.size() <= kPartBytes) return pieces.push_back(text);
  for (const std::string_view piece : cut_after(text, cuts[0])) add_fitting(pieces, piece, cuts.subspan(1));
}

Pieces smallest_pieces(std::string_view text) {
  Pieces pieces;
  const auto add_sentences = [&](std::string_view free) {
    for (const std::string_view sentence : cut_after(free, kSentenceEnds))
      add_fitting(pieces, sentence, kLesserCuts);
  };
  size_t start = 0;
  for (size_t at = 0; (at = text.find_first_of("[<", at)) != kNone;) {
    const size_t length = whole_span(text.substr(at));
    if (length > 0) {
      add_sentences(text.substr(start, at - start));
      pieces.push_back(text.substr(at, length));
      start = at + length;
    }
    at += std::max<size_t>(length, 1);
  }
  add_sentences(text.substr(start));
  return pieces;
}

Pieces split_by_length(std::string_view text) {
  if (trimmed(text).empty()) return {};
  if (text.size() <= kPartBytes) return {text};
  Pieces parts(1);
  for (const std::string_view piece : smallest_pieces(text)) {
    std::string_view& last = parts.back();
    if (last.empty() || last.size() + piece.size() > kPartBytes) {
      parts.push_back(piece);
    } else {
      last = {last.data(), last.size() + piece.size()};
    }
  }
  std::ranges::transform(parts, parts.begin(), trimmed);
  std::erase(parts, "");
  return parts;
}

/// Each line of a part is one speaker's.
std::vector<std::string> split_dialogue(std::string_view text) {
  std::vector<std::string> parts;
  std::set<int> speakers;
  size_t bytes = 0;
  while (!text.empty()) {
    const std::optional<int> tagged = leading_speaker(text);
    const int speaker = tagged.value_or(0);
    if (tagged) text.remove_prefix(speaker_tag(speaker).size());
    const std::string_view turn = text.substr(0, text.find(kSpeakerOpening));
    text.remove_prefix(turn.size());
    for (const std::string_view piece : split_by_length(turn)) {
      const std::string line = fmt::format("{} {}", speaker_tag(speaker), piece);
      speakers.insert(speaker);
      bytes += line.size();
      if (parts.empty() || speakers.size() > kPartSpeakers || bytes > kPartBytes) {
        parts.push_back(line);
        speakers = {speaker};
        bytes = line.size();
      } else {
        parts.back() += "\n" + line;
      }
    }
  }
  return parts;
}

}  // namespace

void check_speech_text(std::string_view text, std::string_view name) {
  if (valid_utf8_prefix(text) != text.size()) fail("{} is not UTF-8", name);
  for (const std::string_view tag : kStructuralTags) {
    if (text.find(tag) != kNone)
      fail("{} has the forbidden tag {}, which belongs to the prompt's structure; remove it", name, tag);
  }
  for (size_t at = 0; (at = text.find(kSpeakerOpening, at)) != kNone; ++at) {
    if (!leading_speaker(text.substr(at)))
      fail("{} has a speaker tag that is not one of {} to {}", name, speaker_tag(0),
           speaker_tag(kMostSpeakers - 1));
  }
  if (split_speech_text(text).empty()) fail("{} is blank", name);
}

std::string with_speaker(std::string_view text, int speaker) {
  if (leading_speaker(text.substr(leading_space(text)))) return std::string(text);
  return fmt::format("{} {}", speaker_tag(speaker), text);
}

std::string as_transcript(std::string_view text) {
  std::string tagged = with_speaker(text);
  const auto space = static_cast<ptrdiff_t>(leading_space(tagged));
  std::rotate(tagged.begin(), tagged.begin() + space, std::ranges::find(tagged, '>') + 1);
  return tagged;
}

std::vector<std::string> split_speech_text(std::string_view text) {
  if (text.find(kSpeakerOpening) != kNone) return split_dialogue(text);
  const Pieces parts = split_by_length(text);
  return {parts.begin(), parts.end()};
}

}  // namespace treadle
