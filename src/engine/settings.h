#pragma once

#include "engine/scheduler.h"

namespace treadle {

/// Drafts come from the model's drafter or draft model, if it has one.
struct DraftSettings {
  bool look_up = false;  ///< They come from a sequence's own earlier tokens instead.
  int length = 0;        ///< Drafts in a round; 0 to adapt it to what pays.
};

struct EngineSettings {
  SchedulerLimits scheduler;
  MemoryLimits memory;
  /// Queues each step before reading the last one's tokens, so that a device never waits for the host.
  bool run_ahead = false;
  DraftSettings drafts;
};

}  // namespace treadle
