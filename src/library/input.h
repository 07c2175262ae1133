#pragma once

#include <span>

#include "core/error.h"
#include "treadle/c_api.h"
#include "treadle/speech.h"

// From the C API's arguments to those of the C++ API. Each function throws if they are malformed.

namespace treadle {

template <typename T>
T* required(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail("{} is null", name);
  return pointer;
}

template <typename T>
std::span<T> array_of(T* data, size_t count, std::string_view name) {
  if (data == nullptr && count > 0) fail("{} is null, but its size is {}", name, count);
  return {data, count};
}

std::string string_of(const char* data, size_t size, std::string_view name);

LoadOptions from_c(const treadle_load_options* options);
Chat from_c(const treadle_chat* chat);
std::vector<Request> from_c(const treadle_request* requests, size_t count);
SpeechRequest from_c(const treadle_speech_request* request);

}  // namespace treadle
