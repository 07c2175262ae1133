#pragma once

#include <initializer_list>
#include <string_view>

#include "core/json.h"
#include "text/tokenizer.h"

namespace treadle {

/// A tokenizer.json in the style of Llama 3, in which each byte is its own id. Its added tokens are the
/// special <s> (which opens every text) and </s>, and the unflagged <think> and <|user|>.
Json byte_level_file();
/// A tokenizer.json in the style of Llama 2, with the same added tokens; byte b falls back to id b.
Json sentencepiece_file();

/// Adds a merge, and any of its three tokens that the vocabulary lacks.
void add_merge(Json& file, std::string_view left, std::string_view right);

/// Writes the documents under their names and loads the folder.
Tokenizer load_files(std::initializer_list<Json::Member> files);
Tokenizer load_file(const Json& file);

}  // namespace treadle
