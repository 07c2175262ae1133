#include "cli/attachments.h"

#include <cstdlib>

#include "core/error.h"
#include "core/file.h"
#include "media/check.h"
#include "text/reply/markers.h"

namespace treadle {

Media read_attachment(Media::Kind kind, const std::string& path) {
  if (path.empty()) fail("the file's name is empty");
  if (path.starts_with("http://") || path.starts_with("https://")) {
    fail("{} is a URL; download it, and give the file", path);
  }
  return Media::from_file(kind, path);
}

void add_attachment_flags(Flags& flags, std::vector<Media>& attachments) {
  const auto attach = [&attachments](Media::Kind kind) {
    return [&attachments, kind](std::string_view path) {
      attachments.push_back(read_attachment(kind, std::string(path)));
    };
  };
  flags.add_action("--image FILE...", attach(Media::Kind::image),
                   "JPEG, PNG or WebP, shown before the prompt");
  flags.add_action("--audio FILE...", attach(Media::Kind::audio), "WAV, FLAC, Ogg or MP3, likewise");
}

void check_attachments(std::span<const Media> attachments, const MediaLimits& limits) {
  check_media_count(attachments.size(), limits);
  for (const Media& item : attachments) {
    try {
      check_headers(item.kind, *item.bytes, limits);
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", item.name, error.what());
    }
  }
}

std::string typed_path(std::string_view text) {
  text = trimmed(text);
  std::string path(text);
  if (path_exists(path)) return path;
  if (text.size() >= 2 && (text[0] == '\'' || text[0] == '"') && text.back() == text[0]) {
    path = text.substr(1, text.size() - 2);
  } else {
    for (size_t at = 0; (at = path.find('\\', at)) != std::string::npos; ++at) path.erase(at, 1);
  }
  const char* home = std::getenv("HOME");
  return home != nullptr && path.starts_with("~/") ? home + path.substr(1) : path;
}

}  // namespace treadle
