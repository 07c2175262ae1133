#pragma once

#include <algorithm>
#include <filesystem>

#include "core/file.h"
#include "treadle/request.h"

namespace treadle {

inline std::string media_golden_folder(std::string_view name) {
  return std::filesystem::path("tests/media_goldens") / name;
}

inline std::vector<std::string> media_golden_folders() {
  std::vector<std::string> folders;
  for (const auto& entry : std::filesystem::directory_iterator(media_golden_folder("")))
    folders.push_back(entry.path());
  std::ranges::sort(folders);
  return folders;
}

/// A folder's conversation.json, with the files that its parts name.
inline Chat read_conversation(const std::string& folder) {
  const Json messages = read_json_file(folder + "/conversation.json");
  Chat chat{messages.dump()};
  for (const Json& message : messages.as_array()) {
    for (const Json& part : message["content"].as_array()) {
      if (part["path"].is_null()) continue;
      const std::string& name = part["path"].as_string();
      chat.media.push_back({part["type"] == Json("image") ? Media::Kind::image : Media::Kind::audio,
                            std::make_shared<std::string>(read_file(std::filesystem::path(folder) / name)),
                            name});
    }
  }
  return chat;
}

}  // namespace treadle
