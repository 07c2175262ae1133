#pragma once

#include <future>

#include "engine/delivery.h"
#include "models/registry.h"

namespace treadle {

/// Encodes the images and sounds that running sequences are about to reach, one item at a time and a bounded
/// piece of it before each step. An item's rows and its working memory are pages of the cache.
class MediaStage {
 public:
  MediaStage(Backend& backend, const LoadedNetwork& model, const SchedulerLimits& limits, KvCache& cache,
             Scheduler& scheduler, Delivery& delivery, EngineCounts& counts);

  void count(const Job& job);
  /// Does the next piece of work, and tells each running sequence how far it can go.
  void advance();
  bool encoding() const { return !under_way_.expired(); }
  /// Completes the input of a sequence's span.
  static void describe(const Sequence& sequence, SpanInput& span);
  /// For an engine with nothing else to do: waits a moment for items that other threads are decoding.
  void wait() const;

 private:
  using Hold = std::shared_ptr<ItemHold>;
  using Preparation = std::shared_future<std::shared_ptr<const EncoderInput>>;

  void claim_items(Sequence& sequence);
  Hold hold_for(const Job& job, PromptItem& item);
  Hold start_next();
  /// Returns whether its input is there and memory could be found.
  bool start(const SharedSequence& sequence, const PromptItem& item, ItemHold& hold);
  void encode(ItemHold& hold);
  /// Fails every sequence that needs the item if the call throws.
  void guarded(const Hold& hold, FunctionRef<void()> call);

  Backend& backend_;
  SchedulerLimits limits_;
  double row_cost_;  ///< The multiply-adds that one row of a step is worth.
  KvCache& cache_;
  Scheduler& scheduler_;
  Delivery& delivery_;
  EngineCounts& counts_;
  Step step_;
  const Encoder* images_;
  std::weak_ptr<ItemHold> under_way_;
  std::map<ItemCache::Key, std::weak_ptr<ItemHold>> unfinished_;
  std::vector<Preparation> preparations_;  ///< Held until they end, since dropping one would wait for it.
};

/// The most rows in a piece of an encoder's work.
int encoder_piece_rows(const Backend& backend, const SchedulerLimits& limits);
/// The scratch memory of such a piece.
size_t encoder_scratch_bytes(const Backend& backend, const Encoders& encoders, const SchedulerLimits& limits);

}  // namespace treadle
