#pragma once

#include <nanobind/ndarray.h>

#include "threads.h"
#include "treadle/device.h"
#include "treadle/speech.h"

// The API's structs cross as dicts, whose keys are the names of their members. An input's absent key or None
// leaves the default, and an unknown key is a TypeError.

namespace treadle::python {

LoadOptions load_options_of(const nb::dict& dict, Callbacks& callbacks);
Chat chat_of(const nb::dict& dict);
Request request_of(const nb::dict& dict, Callbacks& callbacks);
SpeechRequest speech_request_of(const nb::dict& dict, Callbacks& callbacks);

nb::dict dict_of(const DeviceInfo& device);
nb::dict dict_of(const ModelInfo& info);
nb::dict dict_of(const ModelStats& stats);
nb::dict dict_of(const Event& event);
nb::dict dict_of(const Speech& piece);

/// The instance of treadle.errors that stands for it.
nb::object exception_of(const Error& error);

/// A NumPy array that owns a copy.
template <typename T>
nb::object array_of(std::span<const T> values) {
  return nb::ndarray<nb::numpy, T>(const_cast<T*>(values.data()), {values.size()}).cast(nb::rv_policy::copy);
}

}  // namespace treadle::python
