#pragma once

#include "engine/delivery.h"
#include "engine/runner.h"
#include "engine/settings.h"

namespace treadle {

/// One sequence's part in a step.
struct Turn {
  SharedSequence sequence;
  int rows = 0;      ///< Known rows, which the engine commits.
  int proposed = 0;  ///< Rows after them, of which the decoding commits as many as it likes.
  SpanInput input;
  int first_row = 0;  ///< In the forward pass, and among its logits.
  int first_output = 0;
};

using Turns = std::span<Turn* const>;

/// The parts of the engine that a decoding works with.
struct DecodingTools {
  Backend& backend;
  const LoadedNetwork& model;
  const EngineSettings& settings;
  Runner& runner;
  KvCache& cache;
  Scheduler& scheduler;
  Delivery& delivery;
  EngineCounts& counts;
  /// kChosenPerSequence tokens for each sequence in the back end's memory; a span names the one at i as ~i.
  int32_t* chosen;
};

constexpr int kChosenPerSequence = 2 * kMaxReplaySpanRows;

/// A way of generating: it proposes rows to follow a sequence's known ones, and makes tokens of the results.
/// In each step the engine calls these functions in the order in which they stand.
class Decoding {
 public:
  Decoding() = default;
  Decoding(const Decoding&) = delete;
  Decoding& operator=(const Decoding&) = delete;
  virtual ~Decoding() = default;

  /// Offers a newly submitted sequence. One that it takes is its own from then on.
  virtual bool adopt(Sequence& sequence) = 0;

  /// Sets what its running sequences ask of the scheduler. Those admitted in this step are not among them.
  virtual void prepare(std::span<const SharedSequence> /*running*/) {}
  /// Completes the inputs, which hold the known rows: the proposed ones, the outputs, the sights.
  virtual void propose(Turns turns) = 0;
  /// Follows the forward pass, before anything is committed.
  virtual void observe(Turns /*turns*/) {}
  /// Delivers what an earlier step left under way on the device. Nothing else may sample before this.
  virtual void collect() {}
  /// Draws from the forward pass's logits. Sequences that have ended meanwhile are still among the turns.
  virtual void conclude(Turns turns, const Tensor& logits) = 0;

  /// Precedes the release of a sequence's cache, for good or to be computed again, perhaps before it ever
  /// ran. Returns whether the cache is still `sound`, and so fit for reuse.
  virtual bool leave(Sequence& /*sequence*/, bool sound) noexcept { return sound; }
  /// After a failure, forgets what is under way, and returns the sequences whose it was.
  virtual std::vector<SharedSequence> abandon() { return {}; }
};

/// Those that the model allows. The last takes any sequence, and only it may leave samples under way.
std::vector<std::unique_ptr<Decoding>> make_decodings(const DecodingTools& tools);

}  // namespace treadle
