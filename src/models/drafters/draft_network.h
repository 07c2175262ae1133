#pragma once

#include "step/step.h"

namespace treadle {

struct DraftShape {
  enum class Style : uint8_t {
    /// A pass drafts one token, from a row in the cache's next slot. The first is that of the target's last
    /// row.
    chain,
    /// The same, but every pass stands in the slot of the target's last row, at the position after it.
    in_place,
    /// One pass drafts all tokens: the anchor and masks follow the target's rows, and all see each other.
    /// Their sights are {the anchor's slot, the last slot}, as the whole block shares one window.
    block,
  };

  Style style = Style::chain;
  /// The target's blocks after which the residual stream is taken. Side by side, these are a row's features.
  /// Block -1 is the embedding.
  std::vector<int> blocks;
  int state_width = 0;  ///< Of what one pass hands to the next; 0 for a block.
  int vocabulary = 0;   ///< The width of its logits.
  const int32_t* token_map =
      nullptr;  ///< In the back end's memory: the target's id for each of those, if other.
  int most_drafts = 0;
  int32_t mask_token = 0;
};

/// A small model that guesses a target's next tokens from the target's own features. Its keys and values lie
/// in the target's pages, so they are cached, shared and freed with them.
class DraftNetwork {
 public:
  DraftNetwork() = default;
  DraftNetwork(const DraftNetwork&) = delete;
  DraftNetwork& operator=(const DraftNetwork&) = delete;
  virtual ~DraftNetwork() = default;

  virtual const DraftShape& shape() const = 0;
  /// Writes its keys and values for rows that the target has run, in the same slots. The step's token for
  /// each row is the one that followed it. `features` are float32, and may be overwritten.
  virtual void remember(Step& step, const Tensor& features) const = 0;

  struct Pass {
    Tensor features;  ///< Set in a round's first pass, unless it drafts a block. It may be overwritten.
    Tensor state;     ///< float32, a row for each span: read if there are no features, and then written.
    Tensor logits;    ///< float32, for the step's output rows.
  };
  virtual void draft(Step& step, const Pass& pass) const = 0;
};

}  // namespace treadle
