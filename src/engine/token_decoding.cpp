#include "engine/token_decoding.h"

#include "core/error.h"
#include "core/log.h"
#include "engine/speculation/speculator.h"

namespace treadle {
namespace {

/// A turn's way through its rows of logits.
struct Draw {
  const Turn* turn;
  int first;         // Its first row in the sampling.
  int accepted = 0;  // Which is also the row that is due.
  int drawn = 0;
  bool open = true;
};

class TokenDecoding : public Decoding {
 public:
  explicit TokenDecoding(const DecodingTools& tools) : tools_(tools), speculator_(Speculator::make(tools)) {}

  bool adopt(Sequence& /*sequence*/) override { return true; }

  void prepare(std::span<const SharedSequence> running) override {
    if (speculator_) speculator_->prepare(running, [this] { collect(); });
  }

  void propose(Turns turns) override {
    if (speculator_) speculator_->draft(turns);
    for (Turn* turn : turns) {
      if (turn->sequence->job.max_tokens == 0 || turn->rows < turn->sequence->unfed()) continue;
      turn->input.outputs = 1 + turn->proposed;
      if (turn->proposed > 0 && turn->input.state != nullptr) turn->input.tentative = 1 + turn->proposed;
    }
  }

  void observe(Turns turns) override {
    if (speculator_) speculator_->observe(turns);
  }

  void collect() override {
    if (drawing_.empty()) return;
    const std::span<const Sample> samples = tools_.backend.samples();
    for (const SharedSequence& sequence : std::exchange(drawing_, {}))
      tools_.delivery.deliver(sequence, samples[std::exchange(sequence->pending_row, -1)]);
  }

  void conclude(Turns turns, const Tensor& all_logits) override {
    std::vector<Draw> draws;
    int rows = 0;
    for (const Turn* turn : turns) {
      if (turn->input.outputs > 0) draws.push_back({turn, std::exchange(rows, rows + turn->input.outputs)});
    }
    if (rows > 0) {
      const Tensor logits = all_logits.slice_rows(turns[0]->first_output, rows);
      rows > std::ssize(draws) ? verify(draws, logits) : draw_plainly(draws, logits);
    }
    if (speculator_) speculator_->end_step(turns);
  }

  bool leave(Sequence& sequence, bool sound) noexcept override {
    try {
      if (speculator_) speculator_->leave(sequence, sound);
      return sound;
    } catch (...) {
      warn("a request's cache is not kept, because its drafter failed: {}", current_error().what());
      return false;
    }
  }

  std::vector<SharedSequence> abandon() override {
    // The tokens are drawn again, and come out the same.
    for (const SharedSequence& sequence : drawing_) sequence->pending_row = -1;
    return std::exchange(drawing_, {});
  }

 private:
  void draw_plainly(std::span<Draw> draws, const Tensor& logits) {
    sample(draws, logits);
    for (const Draw& draw : draws) drawing_.emplace_back(draw.turn->sequence)->pending_row = draw.first;
    if (!tools_.settings.run_ahead) collect();
  }

  void verify(std::span<Draw> draws, const Tensor& logits) {
    while (std::ranges::any_of(draws, &Draw::open)) {
      sample(draws, logits);
      const std::span<const Sample> samples = tools_.backend.samples();
      for (Draw& draw : draws) deliver(draw, samples);
    }
    std::vector<SpanInput> tentative;
    for (const Draw& draw : draws) {
      if (draw.turn->input.tentative > 0)
        tentative.emplace_back(draw.turn->input).tentative = draw.turn->proposed - draw.accepted;
    }
    if (!tentative.empty()) tools_.runner.settle(tentative);
    for (const Draw& draw : draws) {
      if (draw.turn->proposed == 0) continue;
      tools_.scheduler.commit(*draw.turn->sequence, draw.accepted);
      speculator_->record_verdict(*draw.turn, draw.accepted);
    }
  }

  /// Whether all of a round's rows can be drawn at once, which spares a device any further wait. They cannot
  /// if the way in which a token is drawn depends on the tokens before it.
  bool draws_ahead(const Sequence& sequence) const {
    return tools_.settings.run_ahead && !sequence.sampler.has_penalties() && !sequence.job.wants_logits &&
           !sequence.job.listener->may_mask();
  }

  /// Queues the draw of each row that is due, and of those after it where possible.
  void sample(std::span<Draw> draws, const Tensor& logits) {
    std::vector<SampleRow> settings(logits.rows, {.skipped = true});
    for (Draw& draw : draws) {
      if (!draw.open) continue;
      const SharedSequence& sequence = draw.turn->sequence;
      tools_.delivery.show_logits(sequence, sequence->length(),
                                  logits.slice_rows(draw.first + draw.drawn, 1));
      SampleRow row;
      tools_.delivery.guarded(sequence, [&] {
        row = sequence->sampler.row_after(sequence->tokens);
        row.top_logprobs = sequence->job.top_logprobs;
        row.allowed = sequence->job.listener->allowed_tokens();
      });
      const int end = draws_ahead(*sequence) ? draw.turn->input.outputs : draw.drawn + 1;
      for (; draw.drawn < end; ++draw.drawn, ++row.position) {
        const int32_t draft = draft_after(draw, draw.drawn);
        row.guess = draft < 0 ? tools_.chosen + ~draft : nullptr;
        settings[draw.first + draw.drawn] = row;
      }
    }
    tools_.backend.sample({logits, settings, tools_.chosen});
  }

  /// Delivers the rows that have been drawn, up to the first whose token differs from the draft.
  void deliver(Draw& draw, std::span<const Sample> samples) const {
    const SharedSequence& sequence = draw.turn->sequence;
    while (draw.open && draw.accepted < draw.drawn) {
      Sample sample = samples[draw.first + draw.accepted];
      const int32_t draft = draft_after(draw, draw.accepted);
      const bool right = !sequence->ended && (draft < 0 ? sample.guessed : draft == sample.chosen.token);
      sample.guessed = right;  // Also where the host knew the draft.
      tools_.delivery.deliver(sequence, sample);
      draw.accepted += right ? 1 : 0;
      draw.open = right && !sequence->ended;
    }
  }

  /// The draft that one of a turn's rows of logits has to confirm; for the last, a token that does not exist.
  static int32_t draft_after(const Draw& draw, int row) {
    return row < draw.turn->proposed ? draw.turn->input.tokens[1 + row] : std::numeric_limits<int32_t>::max();
  }

  DecodingTools tools_;
  std::unique_ptr<Speculator> speculator_;
  std::vector<SharedSequence> drawing_;  // Whose tokens the back end is drawing.
};

}  // namespace

std::unique_ptr<Decoding> make_token_decoding(const DecodingTools& tools) {
  return std::make_unique<TokenDecoding>(tools);
}

}  // namespace treadle
