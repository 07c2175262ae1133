#pragma once

#include "api/model_state.h"
#include "engine/diffusion/plan.h"

namespace treadle {

/// Empty if the request's tokens are drawn one by one. Throws an error that names whatever cannot be
/// honoured.
std::optional<DenoisingPlan> plan_denoising(const Request& request, const Model::State& model);

/// The adapter with which the model in `folder` drafts for itself, if it has one.
std::optional<Adapter> open_draft_adapter(const std::string& folder, const Config& config);

}  // namespace treadle
