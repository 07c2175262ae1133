#include "engine/token_decoding.h"

#include "core/error.h"
#include "core/log.h"
#include "engine/speculation/foresight.h"
#include "engine/speculation/speculator.h"

namespace treadle {
namespace {

/// A turn's way through its rows of logits.
struct Draw {
  const Turn* turn;
  int first;                    // Its first row in the sampling.
  std::vector<int32_t> drafts;  // As in its input, unless the host has read them.
  int accepted = 0;             // Which is also the row that is due.
  int drawn = 0;
  bool open = true;
  Foresight foresight;  // Of the last rows that were drawn.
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
    fetch_drafts(turns);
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
    const std::vector<int32_t> fetched = std::exchange(drafts_, {}).get();
    for (const Turn* turn : turns) {
      if (turn->input.outputs > 0)
        draws.push_back({turn, std::exchange(rows, rows + turn->input.outputs), drafts_of(*turn, fetched)});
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
  /// Whether a round's rows are drawn together, which spares a device any further wait.
  bool draws_ahead(const Sequence& sequence) const {
    return tools_.settings.run_ahead && !sequence.job.wants_logits;
  }

  /// Drafts that penalties or masks depend on come to the host while the device is busy checking them.
  void fetch_drafts(Turns turns) {
    drafts_ = {};
    int32_t places = 0;
    for (const Turn* turn : turns) {
      if (!draws_ahead(*turn->sequence) || !Foresight::depends_on_tokens(*turn->sequence)) continue;
      for (const int32_t draft : std::span(turn->input.tokens).last(turn->proposed))
        places = std::max(places, ~draft + 1);
    }
    if (places > 0) drafts_.append(tools_.backend.read_back(tools_.chosen, places * sizeof(int32_t)));
  }

  static std::vector<int32_t> drafts_of(const Turn& turn, std::span<const int32_t> fetched) {
    std::vector<int32_t> drafts(turn.input.tokens.end() - turn.proposed, turn.input.tokens.end());
    for (int32_t& draft : drafts) {
      if (draft < 0 && ~draft < std::ssize(fetched)) draft = fetched[~draft];
    }
    return drafts;
  }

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
      for (Draw& draw : draws) {
        if (draw.open && draw.accepted < draw.drawn) undraw(draw, logits);
      }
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

  /// Queues the draw of each row that is due, and of those after it where possible.
  void sample(std::span<Draw> draws, const Tensor& logits) {
    std::vector<SampleRow> settings(logits.rows, {.skipped = true});
    for (Draw& draw : draws) {
      if (!draw.open) continue;
      const SharedSequence& sequence = draw.turn->sequence;
      tools_.delivery.show_logits(sequence, sequence->length(),
                                  logits.slice_rows(draw.first + draw.drawn, 1));
      SampleRow row;
      draw.foresight = {};
      tools_.delivery.guarded(sequence, [&] {
        if (draws_ahead(*sequence)) draw.foresight = {*sequence, std::span(draw.drafts).subspan(draw.drawn)};
        row = sequence->sampler.row_after(sequence->tokens);
        row.top_logprobs = sequence->job.top_logprobs;
        row.allowed = sequence->job.listener->allowed_tokens();
      });
      for (int ahead = 0; ahead <= draw.foresight.rows(); ++ahead, ++draw.drawn) {
        SampleRow& setting = settings[draw.first + draw.drawn];
        setting = ahead == 0 ? row : draw.foresight.row(ahead - 1, row);
        if (const int32_t draft = draft_after(draw, draw.drawn); draft < 0)
          setting.guess = tools_.chosen + ~draft;
      }
    }
    tools_.backend.sample({logits, settings, tools_.chosen});
  }

  /// Delivers the rows that have been drawn, up to the first whose token differs from the draft, or whose
  /// mask was guessed wrongly.
  void deliver(Draw& draw, std::span<const Sample> samples) const {
    const SharedSequence& sequence = draw.turn->sequence;
    while (draw.open && draw.accepted < draw.drawn && had_its_mask(draw)) {
      Sample sample = samples[draw.first + draw.accepted];
      const int32_t draft = draft_after(draw, draw.accepted);
      const bool right = !sequence->ended && (draft < 0 ? sample.guessed : draft == sample.chosen.token);
      sample.guessed = right;  // Also where the host knew the draft.
      tools_.delivery.deliver(sequence, sample);
      draw.accepted += right ? 1 : 0;
      draw.open = right && !sequence->ended;
    }
  }

  /// Of the row that is due.
  bool had_its_mask(const Draw& draw) const {
    const SharedSequence& sequence = draw.turn->sequence;
    const int foreseen = draw.accepted - (draw.drawn - draw.foresight.rows());
    bool right = true;
    if (foreseen >= 0) {
      tools_.delivery.guarded(sequence, [&] {
        right = draw.foresight.guessed_mask(foreseen, sequence->job.listener->allowed_tokens());
      });
    }
    return right;
  }

  /// Makes the logits of the undelivered rows again, as drawing may have overwritten them.
  void undraw(Draw& draw, const Tensor& logits) const {
    const int due = draw.turn->first_row + draw.turn->rows - 1 + draw.accepted;
    tools_.runner.visit_logits(due, draw.drawn - draw.accepted, [&](int offset, const Tensor& fresh) {
      tools_.backend.copy(logits.row<float>(draw.first + draw.accepted + offset), fresh.data,
                          sizeof(float) * fresh.rows * fresh.stride);
    });
    draw.drawn = draw.accepted;
  }

  /// The draft that one of a turn's rows of logits has to confirm; for the last, a token that does not exist.
  static int32_t draft_after(const Draw& draw, int row) {
    return row < draw.turn->proposed ? draw.drafts[row] : std::numeric_limits<int32_t>::max();
  }

  DecodingTools tools_;
  std::unique_ptr<Speculator> speculator_;
  std::vector<SharedSequence> drawing_;  // Whose tokens the back end is drawing.
  Pending<int32_t> drafts_;              // The start of `chosen`, in a round that needs it.
};

}  // namespace

std::unique_ptr<Decoding> make_token_decoding(const DecodingTools& tools) {
  return std::make_unique<TokenDecoding>(tools);
}

}  // namespace treadle
