#pragma once

#include <map>
#include <vector>

#include "backend/backend.h"

namespace treadle {

/// The user's choices about keys and values, which apply to every layer of any model.
struct CacheSettings {
  KvFormat format;       ///< A uniform group size of 0 means the largest up to 64 that divides the head.
  int plain_tokens = 0;  ///< So many first tokens, rounded up to whole pages, are not quantised.
  int max_tokens = 0;    ///< If set, no layer keeps more than this: the first few, and a rolling window.
};

/// Layers whose pages live and die together. One page holds kPageTokens tokens of all of them.
struct CacheGroup {
  int window = 0;       ///< 0 when every token is kept.
  bool pinned = false;  ///< The first page stays when it leaves the window.
  int plain_pages = 0;
  size_t page_bytes = 0;
  size_t plain_page_bytes = 0;
  int slack = 0;  ///< Tokens that are kept beyond the window, for a drafter that lags behind.

  size_t bytes_of_page(int index) const { return index < plain_pages ? plain_page_bytes : page_bytes; }
  /// The first page within the window of a sequence that has `length` tokens cached.
  int window_start(int length) const {
    return window == 0 || length < window + slack ? 0 : (length + 1 - window - slack) / kPageTokens;
  }
  bool needs_page(int index, int length) const {
    return index >= window_start(length) || (pinned && index == 0);
  }
};

/// Where and how one layer's keys and values lie. Layers that share them share the slot.
struct KvSlot {
  int group = 0;
  AttentionOp op;  ///< With the fields that concern the cache filled in, `kv` and `window` among them.
};

class Step;

/// Lets a recurrent layer's state take in rows afterwards that were tentative when the layer ran.
struct Recurrence {
  int input_width = 0;
  std::function<void(Step& step, const Tensor& inputs)> mix;
};

/// What a sequence must remember for a model. Each layer adds its needs while the model is built.
class CacheLayout {
 public:
  CacheLayout(Backend& backend, const CacheSettings& settings) : backend_(&backend), settings_(settings) {}

  KvSlot add_attention(KvShape shape, int window);
  /// Returns the offset of so many bytes in each sequence's recurrent state.
  size_t add_state(size_t bytes);

  /// Returns the layer's number.
  int add_recurrence(Recurrence recurrence);
  /// Gives all windows so much slack. No layer may be added afterwards.
  void add_slack(int tokens);

  /// In the order in which they were added.
  const std::vector<KvSlot>& slots() const { return slots_; }
  const std::vector<Recurrence>& recurrences() const { return recurrences_; }
  const std::vector<CacheGroup>& groups() const { return groups_; }
  size_t state_bytes() const { return state_bytes_; }
  /// Whether a sequence forgets as it goes, so that others can resume from it only at chosen points.
  bool needs_resume_points() const;
  /// The most that a sequence holds on its way to `tokens` tokens, in steps of at most `step_rows`.
  size_t bytes_for(int tokens, int step_rows) const;
  /// What a token adds while it is within every window.
  size_t bytes_per_token() const;

 private:
  KvFormat format_for(int head_dim) const;
  /// TurboQuant's signs if `bits` is 0, else its centroids.
  const float* turbo_table(int head_dim, int bits);

  Backend* backend_;
  CacheSettings settings_;
  std::vector<CacheGroup> groups_;
  std::vector<KvSlot> slots_;
  std::vector<Recurrence> recurrences_;
  size_t state_bytes_ = 0;
  std::map<std::pair<int, int>, Buffer> turbo_tables_;
};

}  // namespace treadle
