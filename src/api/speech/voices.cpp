#include <algorithm>
#include <filesystem>
#include <map>

#include "core/error.h"
#include "core/file.h"
#include "core/line_endings.h"
#include "text/speech_text.h"
#include "treadle/speech.h"

namespace treadle {
namespace {

constexpr std::string_view kAudioExtensions[] = {".wav", ".flac", ".ogg", ".opus", ".mp3"};
constexpr std::string_view kTextExtensions[] = {".txt", ".lab"};

/// From names to paths. Only what the folder lists can be named, so no name leads out of it.
std::map<std::string, std::string> files_in(const std::string& folder,
                                            std::span<const std::string_view> extensions) {
  std::map<std::string, std::string> files;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    std::string extension = entry.path().extension();
    for (char& letter : extension)
      letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    const std::string name = entry.path().stem();
    if (name.starts_with('.') || std::ranges::find(extensions, extension) == extensions.end()) continue;
    std::string& path = files[name];
    path = std::max(
        path, entry.path().string());  // The same choice among several, in whatever order they are listed.
  }
  if (error) fail("cannot list the voices in {}: {}", folder, error.message());
  return files;
}

}  // namespace

std::vector<std::string> list_voices(const std::string& folder) {
  std::vector<std::string> names;
  for (const auto& [name, path] : files_in(folder, kAudioExtensions)) names.push_back(name);
  return names;
}

std::vector<Voice> read_voices(const std::string& folder, std::span<const std::string> names) {
  if (names.size() > kMostSpeakers)
    fail("voice names {} speakers, but there can be only {}", names.size(), kMostSpeakers);
  const auto clips = files_in(folder, kAudioExtensions);
  const auto transcripts = files_in(folder, kTextExtensions);
  std::vector<Voice> voices;
  for (const std::string& name : names) {
    if (!clips.contains(name)) {
      std::string known;
      for (const auto& [other, path] : clips) known += (known.empty() ? "" : ", ") + other;
      fail("voice '{}' is not in the folder of voices, which has {}", name, known.empty() ? "none" : known);
    }
    if (!transcripts.contains(name))
      fail("voice '{0}' has no transcript; put what its clip says in {0}.txt", name);
    const std::string transcript = as_typed(read_text_file(transcripts.at(name)));
    check_speech_text(transcript, fmt::format("the transcript of the voice '{}'", name));
    voices.push_back({with_speaker(transcript, static_cast<int>(voices.size())), read_file(clips.at(name))});
  }
  return voices;
}

}  // namespace treadle
