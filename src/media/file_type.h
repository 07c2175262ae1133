#pragma once

#include <string_view>

namespace treadle {

enum class FileType { jpeg, png, webp, wav, flac, ogg, mp3 };

/// These tell a file's type by its first bytes. If it is not one of the kind that can be decoded, the error
/// says what it is instead.
FileType image_type(std::string_view bytes);
FileType audio_type(std::string_view bytes);

/// What follows the ID3 tags, which programs put before sound of any format.
std::string_view after_id3(std::string_view bytes);

}  // namespace treadle
