#pragma once

#include "core/error.h"
#include "models/decoder.h"
#include "models/drafters/drafter_source.h"

// What the families of drafters are made from.

namespace treadle {

/// For drafters that take a pass for each draft: further ones are rarely reached.
constexpr int kMostDraftsInTurn = 7;

/// All that a drafter is built from.
struct DraftParts {
  const Config& config;
  Weights weights;
  const std::optional<StoredTensor>& token_table;
  const Config& target_config;
  const Network& target;
  CacheLayout& cache;
  Backend& backend;

  /// Throws a Misfit unless the config's `key`, if it is there, has the value of the target's `property`.
  void expect(std::string_view key, int value, std::string_view property) const;
  /// The list under `key`, less `offset`, as blocks of the target. Throws a Misfit if it has not got one.
  std::vector<int> blocks(const Config& owner, std::string_view key, int offset) const;
  /// Uploads the token table, with each entry's index added if they are `offsets`.
  Buffer upload_tokens(int count, bool offsets) const;
};

/// What a file in this folder offers `DrafterSource`.
struct DrafterFamily {
  std::string_view kind;
  /// Throws any Misfit before it loads a weight or adds to the cache.
  std::unique_ptr<DraftNetwork> (*build)(const DraftParts& parts);
  /// Completes the config, and gives the tensors the names that Llama's have.
  void (*adapt)(Checkpoint& checkpoint);
  std::string_view token_table = {};  ///< The name of its one tensor of whole numbers, if any.
};

extern const DrafterFamily kDFlash;
extern const DrafterFamily kEagle3;
extern const DrafterFamily kGemma4Assistant;
extern const DrafterFamily kQwenMtp;

/// A block whose attention can remember.
struct DraftLayer {
  Attention attention;
  Branch feed_forward;

  void operator()(Step& step, const Tensor& input, const Tensor& hidden) const {
    const Arena::Scope scope(step.arena());
    attention(step, input, Destination::add_to(hidden));
    feed_forward(step, hidden, Destination::add_to(hidden));
  }
};

/// The first layer attends to `input`, and the others to `hidden`, the residual stream.
void run_layers(std::span<const DraftLayer> layers, Step& step, const Tensor& input, const Tensor& hidden);
/// The same, but stops once the last layer has written its keys and values.
void remember_in_layers(std::span<const DraftLayer> layers, Step& step, const Tensor& input,
                        const Tensor& hidden);

/// Makes a drafter's input: the embeddings of the step's tokens, and a state beside them.
struct TokenAndState {
  Projection table;
  float scale = 1;
  Norm token_norm;
  Norm state_norm;

  Tensor operator()(Step& step, const Tensor& state) const;
};

inline void normalise(Step& step, const Tensor& tensor, const Norm& norm) {
  step.backend().elementwise({.input = tensor, .norm = norm, .output = tensor});
}

/// The target's last residual stream as its head sees it, in a round's first pass, and else the pass's state.
Tensor final_state(Step& step, const Vocabulary& target, const DraftNetwork::Pass& pass);

}  // namespace treadle
