#pragma once

#include "api/worker.h"
#include "treadle/model.h"

namespace treadle {

struct Generation::State {
  std::shared_ptr<Mailbox> mailbox;
  std::vector<std::weak_ptr<Sequence>> sequences;  ///< Touched only on the engine's thread.
};

}  // namespace treadle
