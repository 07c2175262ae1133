#pragma once

#include <string>
#include <string_view>
#include <vector>

// The rules for text that a speech model is to say, and for the transcripts of its references.

namespace treadle {

constexpr int kMostSpeakers = 16;

/// Throws an error that starts with `name` if the text is blank, is not UTF-8, has a tag that belongs to the
/// prompt's structure, or names a speaker who cannot exist.
void check_speech_text(std::string_view text, std::string_view name);

/// Puts that speaker's tag first, unless the text starts with a tag.
std::string with_speaker(std::string_view text, int speaker = 0);
/// The same for speaker 0, with no white space before the tag.
std::string as_transcript(std::string_view text);

/// Cuts a checked text into parts of about 300 bytes and three speakers at most, at the ends of sentences
/// where it can. Tags, [cues] and <paired>spans</paired> stay whole.
std::vector<std::string> split_speech_text(std::string_view text);

}  // namespace treadle
