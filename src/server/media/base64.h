#pragma once

#include <string>
#include <string_view>

namespace treadle {

/// Takes the standard and the URL-safe alphabet, with or without padding and line breaks.
std::string decode_base64(std::string_view text);
std::string encode_base64(std::string_view bytes);

}  // namespace treadle
