// Drafts with a smaller model. That needs nothing but tokens, so it has a cache of its own and does no work
// at all until drafts are wanted; then it catches up.

#include <unordered_map>

#include "engine/speculation/drafter.h"

namespace treadle {
namespace {

// Each further draft takes a whole pass, and is rarely reached.
constexpr int kUsualMostDrafts = 8;

class ModelDrafter : public Drafter {
 public:
  explicit ModelDrafter(const DecodingTools& tools)
      : tools_(tools),
        model_(*tools.model.draft_model),
        shape_(model_.network->shape()),
        runner_(tools.backend, model_),
        cache_(tools.backend, model_.cache, {}) {
    tools_.cache.host(&cache_, [this] {
      followed_.clear();
      cache_.clear();
    });
  }
  ~ModelDrafter() override { tools_.cache.host(nullptr, {}); }

  Offer offer(const Sequence& sequence) override {
    const int most = tools_.settings.drafts.length > 0 ? kMostDrafts : kUsualMostDrafts;
    return {shape_.context_is_hard ? std::clamp(shape_.context - sequence.length(), 0, most) : most};
  }

  bool get_ready(const Sequence& sequence, int drafts) override {
    limit_memory();
    const auto [entry, is_new] = followed_.try_emplace(&sequence);
    SequenceCache& own = entry->second;
    if (is_new && sequence.job.use_cache)
      cache_.resume(own, sequence.job.cache_key, std::span(sequence.tokens).first(sequence.length() - 1));
    const auto lag = [&] { return sequence.length() - own.length(); };
    if (lag() > kMaxReplaySpanRows) {
      const int rows = std::min(lag() - 1, tools_.settings.scheduler.step_rows);
      if (!cache_.reserve(own, rows)) return false;
      const SpanInput span = known_rows(sequence, own, rows);
      runner_.forward({&span, 1});
      cache_.commit(own, rows);
      if (sequence.job.use_cache)
        cache_.publish(own, sequence.job.cache_key, sequence.tokens, Milestone::none);
    }
    return lag() <= kMaxReplaySpanRows && cache_.reserve(own, lag() + drafts - 1);
  }

  void draft(Turns turns) override {
    // Planning the step may have taken the pages back. Any guess will do then.
    if (followed_.empty()) {
      for (Turn* turn : turns) turn->input.tokens.resize(1 + turn->proposed, turn->input.tokens[0]);
      return;
    }
    DraftPicker picker(tools_);
    const int shared_vocabulary = std::min(shape_.vocabulary, tools_.model.network->shape().vocabulary);
    for (int depth = 0; depth < turns[0]->proposed; ++depth) {
      std::vector<SpanInput> spans;
      for (const Turn* turn : deeper_than(turns, depth)) spans.push_back(next_pass(*turn));
      picker.pick(runner_.forward(spans, tools_.chosen).slice_cols(0, shared_vocabulary), nullptr, spans,
                  turns);
      for (size_t index = 0; depth == 0 && index < spans.size(); ++index)
        cache_.commit(followed_.at(turns[index]->sequence.get()),
                      static_cast<int>(spans[index].tokens.size()));
    }
  }

  void leave(const Sequence& sequence, bool sound) override {
    auto entry = followed_.extract(&sequence);
    if (entry.empty()) return;
    if (sound && sequence.job.use_cache)
      cache_.publish(entry.mapped(), sequence.job.cache_key, sequence.tokens, Milestone::end);
    cache_.release(entry.mapped());
  }

 private:
  /// Its pages get their share of the target's room, as far as the target's running sequences leave it free.
  void limit_memory() {
    const KvCache& host = tools_.cache;
    const auto usual_bytes = [](const CacheLayout& layout) {
      return static_cast<double>(layout.bytes_for(16 * kPageTokens, 1));
    };
    const double share = usual_bytes(model_.cache) / (usual_bytes(model_.cache) + usual_bytes(host.layout()));
    const auto share_of = [&](size_t bytes) {
      return static_cast<size_t>(static_cast<double>(bytes) * share);
    };
    const size_t unused = host.capacity() - std::min(host.capacity(), host.usage().active);
    const size_t others = tools_.backend.allocated_bytes() - cache_.usage().total;
    cache_.set_limits({others + std::min(unused, share_of(host.capacity())), share_of(host.limits().cached)});
  }

  SpanInput known_rows(const Sequence& sequence, const SequenceCache& own, int rows) const {
    SpanInput span{.past = own.length(), .pages = own.page_tables(), .state = own.state()};
    // The target's table may be padded further than this one.
    for (const int32_t token : std::span(sequence.tokens).subspan(own.length(), rows))
      span.tokens.push_back(token < shape_.vocabulary ? token : 0);
    return span;
  }

  /// Only the first pass is committed; drafts that were right are read again as the next round's known rows.
  SpanInput next_pass(const Turn& turn) const {
    const Sequence& sequence = *turn.sequence;
    const SequenceCache& own = followed_.at(&sequence);
    SpanInput span = known_rows(sequence, own, sequence.length() - own.length());
    span.outputs = 1;
    const std::span drafts = std::span(turn.input.tokens).subspan(1);
    if (drafts.empty()) return span;
    if (own.state() != nullptr) {
      // A recurrent state could not forget them, so it sees them all afresh in every pass.
      span.tokens.assign(drafts.begin(), drafts.end());
      span.tentative = static_cast<int>(drafts.size());
    } else {
      span.tokens = {drafts.back()};
      span.past += static_cast<int>(drafts.size()) - 1;
    }
    return span;
  }

  DecodingTools tools_;
  const LoadedNetwork& model_;
  NetworkShape shape_;
  Runner runner_;
  KvCache cache_;
  std::unordered_map<const Sequence*, SequenceCache> followed_;
};

}  // namespace

std::unique_ptr<Drafter> make_model_drafter(const DecodingTools& tools) {
  return std::make_unique<ModelDrafter>(tools);
}

}  // namespace treadle
