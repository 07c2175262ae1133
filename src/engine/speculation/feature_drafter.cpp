// Drives a trained drafter, which works from the target's features and keeps its keys and values in the
// target's pages. It has to remember every row, drafted from or not. So that this costs little, the features
// wait in a backlog and are read many rows at a time.

#include <map>

#include "engine/speculation/drafter.h"

namespace treadle {
namespace {

constexpr int kLeastBacklogRows = 256;
// With a round's rows on top, this stays within the slack that the windows have.
constexpr int kLongestWait = 16;

using Style = DraftShape::Style;

enum Variant : uint8_t { kRemember, kFirstPass, kLaterPass };

class FeatureDrafter : public Drafter {
 public:
  explicit FeatureDrafter(const DecodingTools& tools)
      : tools_(tools),
        network_(*tools.model.drafter),
        shape_(network_.shape()),
        width_(static_cast<int>(shape_.blocks.size()) * tools.model.network->shape().width),
        step_(tools.backend, static_cast<int>(tools.model.cache.groups().size())) {}

  Offer offer(const Sequence& sequence) override {
    const auto entry = waiting_.find(&sequence);
    if (entry == waiting_.end() || entry->second.first >= sequence.cache.length()) return {};
    return {tools_.settings.drafts.length > 0 ? kMostDrafts : std::min(kMostDrafts, shape_.most_drafts)};
  }

  void draft(Turns turns) override {
    std::vector<int32_t> last_rows;
    std::vector<Stretch> stretches;
    for (const Turn* turn : turns) {
      const Waiting& waiting = waiting_.at(turn->sequence.get());
      const int last = turn->input.past - 1;
      last_rows.push_back(waiting.rows[last - waiting.first]);
      // A chain's first pass remembers the last row by itself.
      stretches.push_back({turn->sequence.get(), shape_.style == Style::chain ? last : last + 1});
    }
    remember(stretches);
    shape_.style == Style::block ? draft_blocks(turns) : draft_in_turn(turns, last_rows);
    for (const Turn* turn : turns) waiting_.erase(turn->sequence.get());
  }

  void observe(Turns turns) override {
    const Tensor& features = tools_.runner.features();
    make_room(features.rows);
    tools_.backend.copy(backlog().row<float>(used_), features.data, sizeof(float) * features.rows * width_);
    std::vector<Stretch> prompts;
    for (const Turn* turn : turns) {
      const int past = turn->input.past;
      Waiting& waiting = waiting_.try_emplace(turn->sequence.get(), Waiting{past}).first->second;
      waiting.rows.resize(past - waiting.first);  // Rejected drafts go.
      for (int row = 0; row < turn->rows + turn->proposed; ++row)
        waiting.rows.push_back(used_ + turn->first_row + row);
      // These cannot wait: committing them offers their pages to others, and frees those behind a window.
      if (turn->rows > 1 || past < turn->sequence->prompt_length())
        prompts.push_back({turn->sequence.get(), past + turn->rows});
    }
    used_ += features.rows;
    remember(prompts);
  }

  void leave(const Sequence& sequence, bool sound) override {
    const auto entry = waiting_.find(&sequence);
    if (entry == waiting_.end()) return;
    try {
      if (sound && sequence.job.use_cache) remember({{&sequence, sequence.cache.length()}});
    } catch (...) {
      waiting_.erase(entry);
      throw;
    }
    waiting_.erase(entry);
  }

 private:
  /// The backlog's rows for a sequence's tokens from `first` on.
  struct Waiting {
    int first = 0;
    std::vector<int32_t> rows;
  };

  /// A sequence's waiting rows before `end`.
  struct Stretch {
    const Sequence* sequence;
    int end;
  };

  Tensor backlog() const {
    return {backlog_.data(), DType::f32, static_cast<int>(backlog_.bytes() / (sizeof(float) * width_)),
            width_, width_};
  }

  /// Recorded passes name these buffers, so they are forgotten when one moves.
  void grow(Buffer& buffer, size_t bytes) {
    if (bytes <= buffer.bytes()) return;
    tools_.backend.forget(&step_);
    buffer = {};
    buffer = tools_.backend.allocate(bytes);
  }

  void make_room(int rows) {
    const bool overdue = std::ranges::any_of(waiting_, [](const auto& entry) {
      return entry.first->cache.length() - entry.second.first >= kLongestWait;
    });
    if (overdue || used_ + rows > backlog().rows) {
      std::vector<Stretch> all;
      all.reserve(waiting_.size());
      for (const auto& [sequence, waiting] : waiting_) all.push_back({sequence, sequence->cache.length()});
      remember(all);
      waiting_.clear();
    }
    if (waiting_.empty()) used_ = 0;
    grow(backlog_, sizeof(float) * width_ * std::max(rows, kLeastBacklogRows));
  }

  /// The token after a row. One that has not been drawn yet is guessed, which can only cost some acceptance.
  static int32_t token_after(const Sequence& sequence, int row) {
    if (row + 1 < std::ssize(sequence.tokens)) return sequence.tokens[row + 1];
    return row + 1 < sequence.length() ? ~sequence.pending_row : sequence.tokens.back();
  }

  void remember(const std::vector<Stretch>& stretches) {
    std::vector<SpanInput> spans;
    std::vector<int32_t> rows;
    for (const auto& [sequence, end] : stretches) {
      const Waiting& waiting = waiting_.at(sequence);
      if (end <= waiting.first || shape_.style == Style::in_place) continue;
      SpanInput& span =
          spans.emplace_back(SpanInput{.past = waiting.first, .pages = sequence->cache.page_tables()});
      for (int row = waiting.first; row < end; ++row) span.tokens.push_back(token_after(*sequence, row));
      rows.insert(rows.end(), waiting.rows.begin(), waiting.rows.begin() + (end - waiting.first));
    }
    if (!spans.empty()) {
      begin(spans, rows);
      step_.run([&] { network_.remember(step_, gather_features()); }, kRemember);
    }
    for (const auto& [sequence, end] : stretches) {
      // A row whose token was guessed stays, to be drafted from or remembered again.
      Waiting& waiting = waiting_.at(sequence);
      const int first = std::max(waiting.first, std::min(end, sequence->length() - 1));
      waiting.rows.erase(waiting.rows.begin(),
                         waiting.rows.begin() + (first - std::exchange(waiting.first, first)));
    }
  }

  /// `rows` are those of the backlog that go with the step's, if any do.
  void begin(std::span<const SpanInput> spans, std::span<const int32_t> rows = {}) {
    grow(gathered_rows_, std::max(rows.size(), size_t{kLeastBacklogRows}) * sizeof(int32_t));
    if (!rows.empty()) tools_.backend.upload(gathered_rows_.data(), rows.data(), rows.size_bytes());
    step_.begin(spans, tools_.chosen);
  }

  Tensor gather_features() {
    const Tensor features = step_.arena().take(step_.rows(), width_, DType::f32);
    tools_.backend.gather({backlog(), gathered_rows_.as<int32_t>(), features});
    return features;
  }

  void draft_in_turn(Turns turns, std::span<const int32_t> last_rows) {
    grow(state_, sizeof(float) * shape_.state_width * turns.size());
    DraftPicker picker(tools_);
    for (int depth = 0; depth < turns[0]->proposed; ++depth) {
      const bool first = depth == 0;
      const bool in_place = shape_.style == Style::in_place;
      std::vector<SpanInput> spans;
      for (const Turn* turn : deeper_than(turns, depth)) {
        spans.push_back({.tokens = {turn->input.tokens.back()},
                         .past = turn->input.past - 1 + (in_place ? 0 : depth),
                         .pages = turn->input.pages,
                         .outputs = 1,
                         .position_shift = in_place ? 1 : 0});
      }
      begin(spans, first ? last_rows : std::span<const int32_t>());
      const Tensor state{state_.data(), DType::f32, step_.rows(), shape_.state_width, shape_.state_width};
      const Tensor logits = step_.arena().take(step_.outputs(), shape_.vocabulary, DType::f32);
      step_.run(
          [&] {
            network_.draft(step_, {first ? gather_features() : Tensor{}, state, logits});
          },
          first ? kFirstPass : kLaterPass);
      picker.pick(logits, shape_.token_map, spans, turns);
    }
  }

  void draft_blocks(Turns turns) {
    std::vector<SpanInput> spans;
    for (const Turn* turn : turns) {
      const int past = turn->input.past;
      SpanInput& span = spans.emplace_back(SpanInput{
          .tokens = turn->input.tokens, .past = past, .pages = turn->input.pages, .outputs = turn->proposed});
      span.tokens.resize(1 + turn->proposed, shape_.mask_token);
      span.sights.assign(span.tokens.size(), {past, past + turn->proposed});
    }
    begin(spans);
    const Tensor logits = step_.arena().take(step_.outputs(), shape_.vocabulary, DType::f32);
    step_.run([&] { network_.draft(step_, {.logits = logits}); }, kFirstPass);
    DraftPicker(tools_).pick(logits, shape_.token_map, spans, turns);
  }

  DecodingTools tools_;
  const DraftNetwork& network_;
  const DraftShape& shape_;
  int width_;  // Of a row's features.
  Buffer backlog_;
  int used_ = 0;  // Rows of the backlog.
  std::map<const Sequence*, Waiting> waiting_;
  Buffer gathered_rows_;
  Buffer state_;
  Step step_;
};

}  // namespace

std::unique_ptr<Drafter> make_feature_drafter(const DecodingTools& tools) {
  return std::make_unique<FeatureDrafter>(tools);
}

}  // namespace treadle
