#pragma once

#include "treadle/c_api.h"
#include "treadle/device.h"
#include "treadle/speech.h"

// From the C++ API's results to those of the C API. Each owns all that it points to.

namespace treadle {

const treadle_bytes* to_c(std::string text);
const treadle_ids* to_c(std::vector<int32_t> ids);
const treadle_floats* to_c(std::vector<float> floats);
const treadle_device_info* to_c(DeviceInfo device);
const treadle_model_info* to_c(ModelInfo model);
const treadle_stats* to_c(const ModelStats& stats);
const treadle_event* to_c(Event event);
const treadle_reply* to_c(Reply reply);
const treadle_speech* to_c(Speech speech);

/// The exception that is being handled, even if there is no memory left.
const treadle_error* current_c_error() noexcept;

void release(const void* result) noexcept;

}  // namespace treadle
