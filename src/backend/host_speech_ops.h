#pragma once

#include "backend/speech_ops.h"
#include "core/thread_pool.h"

namespace treadle {

/// The definition of the speech ops. They are so small a part of a frame that the CPU back end uses it too.
class HostSpeechOps : public SpeechOps {
 public:
  explicit HostSpeechOps(ThreadPool& pool) : pool_(pool) {}

  void unpack(const SpeechBatch& batch) override;
  void join(const JoinOp& op) override;
  void draw(const DrawCodeOp& op) override;

 private:
  ThreadPool& pool_;
};

}  // namespace treadle
