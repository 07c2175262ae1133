#pragma once

#include <vector>

#include "backend/backend.h"

namespace treadle {

/// Layers whose pages live and die together. One page holds kPageTokens tokens of all of them.
struct CacheGroup {
  int window = 0;  ///< 0 when every token is kept.
  size_t page_bytes = 0;
};

/// Where one layer's keys and values lie.
struct KvSlot {
  int group = 0;
  size_t offset = 0;
};

/// What a sequence must remember for a model. Each layer adds its needs while the model is built.
class CacheLayout {
 public:
  explicit CacheLayout(const Backend& backend) : backend_(&backend) {}

  KvSlot add_attention(const KvShape& shape, int window);

  const std::vector<CacheGroup>& groups() const { return groups_; }
  /// Whether a sequence forgets as it goes, so that others can resume from it only at chosen points.
  bool needs_resume_points() const;
  /// The most that a sequence holds on its way to `tokens` tokens, in steps of at most `step_rows`.
  size_t bytes_for(int tokens, int step_rows) const;

 private:
  const Backend* backend_;
  std::vector<CacheGroup> groups_;
};

}  // namespace treadle
