#pragma once

#include <string_view>

namespace treadle {

/// Within a model's folder: a LoRA adapter for the passes in which the model drafts for itself.
constexpr std::string_view kDraftAdapterFolder = "linear_spec_lora";

}  // namespace treadle
