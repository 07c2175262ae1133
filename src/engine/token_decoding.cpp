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
  bool open = true;
  bool cut_short = false;  // No token follows its last accepted draft.
  Foresight foresight;     // Of the rows that were drawn with the one that is due.

  Sequence& sequence() const { return *turn->sequence; }
  /// The drafts that stay in the cache. The last token that a sequence has is always fed by the next step.
  int kept() const { return accepted - (cut_short ? 1 : 0); }
};

static_assert(kMostDrafts <= LateSettings::kMoreAdjustments);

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
    for (const Turn* turn : turns) {
      const std::vector<int32_t>& tokens = turn->input.tokens;
      if (turn->input.outputs > 0)
        draws.push_back({turn,
                         std::exchange(rows, rows + turn->input.outputs),
                         {tokens.end() - turn->proposed, tokens.end()}});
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

  /// The drafts that a turn's penalties or masks depend on.
  std::span<const int32_t> decisive_drafts(const Turn& turn) const {
    const bool matter = draws_ahead(*turn.sequence) && Foresight::depends_on_tokens(*turn.sequence);
    return std::span(turn.input.tokens).last(matter ? turn.proposed : 0);
  }

  /// They come to the host while the device is busy checking them.
  void fetch_drafts(Turns turns) {
    int32_t places = 0;
    for (const Turn* turn : turns) {
      for (const int32_t draft : decisive_drafts(*turn)) places = std::max(places, ~draft + 1);
    }
    drafts_ = places > 0 ? tools_.backend.read_back(tools_.chosen, places * sizeof(int32_t)) : nullptr;
  }

  void draw_plainly(std::span<Draw> draws, const Tensor& logits) {
    std::vector<SampleRow> settings(logits.rows);
    for (Draw& draw : draws) {
      show_logits(draw, logits);
      settle_rows(draw, settings);
    }
    tools_.backend.sample({logits, settings, tools_.chosen});
    for (const Draw& draw : draws) drawing_.emplace_back(draw.turn->sequence)->pending_row = draw.first;
    if (!tools_.settings.run_ahead) collect();
  }

  void verify(std::span<Draw> draws, const Tensor& logits) {
    while (std::ranges::any_of(draws, &Draw::open)) {
      const std::span<const Sample> samples = sample_round(draws, logits);
      for (Draw& draw : draws) {
        if (draw.open) deliver(draw, samples);
      }
    }
    std::vector<SpanInput> tentative;
    for (const Draw& draw : draws) {
      if (draw.turn->input.tentative > 0)
        tentative.emplace_back(draw.turn->input).tentative = draw.turn->proposed - draw.kept();
    }
    if (!tentative.empty()) tools_.runner.settle(tentative);
    for (const Draw& draw : draws) {
      if (draw.turn->proposed == 0) continue;
      tools_.scheduler.commit(draw.sequence(), draw.kept());
      speculator_->record_verdict(*draw.turn, draw.accepted, draw.cut_short);
    }
  }

  /// Draws each row that is due, and those after it where possible.
  std::span<const Sample> sample_round(std::span<Draw> draws, const Tensor& logits) {
    const std::unique_ptr<Readback> drafts = std::move(drafts_);
    std::vector<SampleRow> settings(logits.rows, {.skipped = true});
    std::vector<Draw*> late;
    for (Draw& draw : draws) {
      if (!draw.open) continue;
      show_logits(draw, logits);
      if (drafts && !decisive_drafts(*draw.turn).empty()) {
        SampleRow row = draw.sequence().sampler.row_after(draw.sequence().tokens);
        row.late = true;
        std::fill_n(settings.begin() + draw.first, draw.turn->input.outputs, row);
        late.push_back(&draw);
      } else {
        settle_rows(draw, settings);
      }
    }
    const SampleOp op{logits, settings, tools_.chosen};
    if (!drafts) {
      tools_.backend.sample(op);
      return tools_.backend.samples();
    }
    const auto complete = [&](std::span<const std::byte> chosen) {
      for (Draw* draw : late) {
        for (int32_t& draft : draw->drafts) {
          if (draft < 0) draft = reinterpret_cast<const int32_t*>(chosen.data())[~draft];
        }
        std::fill_n(settings.begin() + draw->first, draw->turn->input.outputs, SampleRow{.skipped = true});
        settle_rows(*draw, settings);
      }
    };
    return tools_.backend.sample_late(op, {*drafts, complete});
  }

  void show_logits(const Draw& draw, const Tensor& logits) const {
    tools_.delivery.show_logits(draw.turn->sequence, draw.sequence().length(),
                                logits.slice_rows(draw.first + draw.accepted, 1));
  }

  /// Sets the row that is due, and those that can be foreseen. It does not use the back end.
  void settle_rows(Draw& draw, std::span<SampleRow> settings) const {
    Sequence& sequence = draw.sequence();
    SampleRow row;
    tools_.delivery.guarded(draw.turn->sequence, [&] {
      if (draws_ahead(sequence)) draw.foresight = {sequence, draw.drafts};
      row = sequence.sampler.row_after(sequence.tokens);
      row.top_logprobs = sequence.job.top_logprobs;
      row.allowed = sequence.job.listener->allowed_tokens();
    });
    for (int ahead = 0; ahead <= draw.foresight.rows(); ++ahead) {
      SampleRow& setting = settings[draw.first + draw.accepted + ahead];
      setting = ahead == 0 ? row : draw.foresight.row(ahead - 1, row);
      if (const int32_t draft = draft_after(draw, draw.accepted + ahead); draft < 0)
        setting.guess = tools_.chosen + ~draft;
    }
  }

  /// Delivers the rows that have been drawn, up to the first whose token differs from the draft. A row whose
  /// mask was not foreseen is left to the next step, as drawing it again would be a second wait.
  void deliver(Draw& draw, std::span<const Sample> samples) const {
    const SharedSequence& sequence = draw.turn->sequence;
    while (draw.open) {
      Sample sample = samples[draw.first + draw.accepted];
      const int32_t draft = draft_after(draw, draw.accepted);
      const bool right = !sequence->ended && (draft < 0 ? sample.guessed : draft == sample.chosen.token);
      sample.guessed = right;  // Also where the host knew the draft.
      tools_.delivery.deliver(sequence, sample);
      draw.accepted += right ? 1 : 0;
      draw.open = right && !sequence->ended;
      if (!draw.open || !draws_ahead(*sequence)) return;
      draw.cut_short = !was_foreseen(draw);
      draw.open = !draw.cut_short;
    }
  }

  /// Of the row that is due, which follows a draft.
  bool was_foreseen(const Draw& draw) const {
    bool right = false;
    if (draw.accepted <= draw.foresight.rows()) {
      tools_.delivery.guarded(draw.turn->sequence, [&] {
        right =
            draw.foresight.guessed_mask(draw.accepted - 1, draw.sequence().job.listener->allowed_tokens());
      });
    }
    return right;
  }

  /// The draft that one of a turn's rows of logits has to confirm; for the last, a token that does not exist.
  static int32_t draft_after(const Draw& draw, int row) {
    return row < draw.turn->proposed ? draw.drafts[row] : std::numeric_limits<int32_t>::max();
  }

  DecodingTools tools_;
  std::unique_ptr<Speculator> speculator_;
  std::vector<SharedSequence> drawing_;  // Whose tokens the back end is drawing.
  std::unique_ptr<Readback> drafts_;     // The start of `chosen`, in a round that needs it.
};

}  // namespace

std::unique_ptr<Decoding> make_token_decoding(const DecodingTools& tools) {
  return std::make_unique<TokenDecoding>(tools);
}

}  // namespace treadle
