#pragma once

#include "engine/decoding.h"

namespace treadle {

/// Takes the sequences that are to be denoised. Their settings must have passed `plan_denoising`.
std::unique_ptr<Decoding> make_diffusion_decoding(const DecodingTools& tools);

/// The most rows that blocks can bring a step to; 0 unless it is a diffusion model.
int denoising_rows(const Network& network, const SchedulerLimits& limits);

/// The memory that denoising takes beside that of a forward pass: blocks' logits and canvases' signals.
size_t denoising_bytes(const Network& network, const SchedulerLimits& limits);

}  // namespace treadle
