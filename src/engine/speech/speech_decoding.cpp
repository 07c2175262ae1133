#include "engine/speech/speech_decoding.h"

#include "engine/speech/speech_job.h"
#include "engine/speech/vocoder.h"
#include "models/speech/speech_network.h"

namespace treadle {
namespace {

struct Speaking : Progress {
  explicit Speaking(SpeechListener& own) : listener(own), rows(own.task().prompt), keys(rows[0]) {
    for (const SpeechRow& row : std::span(rows).subspan(1)) keys.add(row);
  }

  /// The number of the frame that has this place among the rows.
  int frame_at(size_t index) const {
    return listener.task().first_frame + static_cast<int>(index - listener.task().prompt.size());
  }

  SpeechListener& listener;
  std::vector<SpeechRow> rows;  // One for each of the sequence's tokens.
  RowKeys keys;
  Buffer logits;
  bool closed = false;  // Its last row is drawn, and only its sound is still to come.
};

Speaking& speaking(const Sequence& sequence) {
  return static_cast<Speaking&>(*sequence.progress);
}

/// The forward pass draws the frames, and leaves them on the device for the next one. So the host learns of a
/// frame while the next is being drawn, and of its sound one step later still.
class SpeechDecoding : public Decoding {
 public:
  explicit SpeechDecoding(const DecodingTools& tools)
      : tools_(tools),
        alphabet_(as_speech(*tools.model.network)->alphabet()),
        drawn_(tools.backend.allocate(sizeof(SpeechRow) * tools.settings.scheduler.sequences)),
        vocoder_(tools.backend, *tools.model.codec, tools.delivery) {}

  bool adopt(Sequence& sequence) override {
    sequence.progress = std::make_unique<Speaking>(dynamic_cast<SpeechListener&>(*sequence.job.listener));
    return true;
  }

  void propose(Turns turns) override {
    proposed_.clear();
    for (Turn* turn : turns) {
      const Sequence& sequence = *turn->sequence;
      std::vector<SpeechRecord> records(turn->rows);
      for (int row = 0; row < turn->rows; ++row) records[row] = record_of(sequence, turn->input.past + row);
      if (turn->rows == sequence.unfed()) {
        ask_for_draw(sequence, records.back());
        proposed_.push_back({turn->sequence});
      }
      const std::span bytes = std::as_bytes(std::span(records));
      turn->input.records.assign(bytes.begin(), bytes.end());
    }
  }

  void collect() override {
    vocoder_.deliver();
    take_drawn_rows();
    vocoder_.start();
  }

  void conclude(Turns /*turns*/, const Tensor& /*logits*/) override {
    if (proposed_.empty()) return;
    drawing_ = std::exchange(proposed_, {});
    for (int index = 0; index < std::ssize(drawing_); ++index) {
      Sequence& sequence = *drawing_[index].sequence;
      sequence.pending_row = index;
      if (const Buffer& logits = speaking(sequence).logits; logits.data() != nullptr)
        drawing_[index].logits = read_back<float>(logits.data(), alphabet_.first_candidate(alphabet_.codes));
    }
    rows_ = read_back<SpeechRow>(drawn_.data(), drawing_.size());
    if (tools_.settings.run_ahead) return;
    collect();
    vocoder_.deliver();
  }

  bool leave(Sequence& sequence, bool sound) noexcept override {
    speaking(sequence).logits = {};
    return sound;
  }

  std::vector<SharedSequence> abandon() override {
    std::vector<SharedSequence> sequences;
    for (const Draw& draw : std::exchange(drawing_, {}))
      sequences.emplace_back(draw.sequence)->pending_row = -1;
    return sequences;
  }

 private:
  struct Draw {
    SharedSequence sequence;
    Pending<float> logits;
  };

  template <typename T>
  Pending<T> read_back(const void* source, size_t count) const {
    Pending<T> values;
    values.append(tools_.backend.read_back(source, count * sizeof(T)));
    return values;
  }

  SpeechRecord record_of(const Sequence& sequence, size_t index) const {
    const std::vector<SpeechRow>& rows = speaking(sequence).rows;
    if (index == rows.size()) return {.pending = drawn_.as<SpeechRow>() + sequence.pending_row};
    return {.row = rows[index], .next = index + 1 < rows.size() ? rows[index + 1] : SpeechRow{}};
  }

  void ask_for_draw(const Sequence& sequence, SpeechRecord& record) const {
    Speaking& own = speaking(sequence);
    const SpeechTask& task = own.listener.task();
    const int frame = own.frame_at(sequence.length());
    record.drawn = drawn_.as<SpeechRow>() + proposed_.size();
    record.rule = task.rule;
    record.seed = task.seed;
    record.frame = frame;
    record.may_end = frame >= task.min_frames;
    record.forced = frame < std::ssize(task.forced);
    if (record.forced) record.next = task.forced[frame];
    int earlier = sequence.length() - 1;
    for (int32_t& token : record.earlier_tokens) token = --earlier >= 0 ? sequence.tokens[earlier] : -1;
    if (sequence.job.wants_logits && own.logits.data() == nullptr)
      own.logits = tools_.backend.allocate(sizeof(float) * alphabet_.first_candidate(alphabet_.codes));
    record.logits = own.logits.as<float>();
  }

  void take_drawn_rows() {
    if (drawing_.empty()) return;
    const std::vector<SpeechRow> rows = rows_.get();
    for (const Draw& draw : std::exchange(drawing_, {})) {
      const SpeechRow& row = rows[std::exchange(draw.sequence->pending_row, -1)];
      if (!speaking(*draw.sequence).closed)
        tools_.delivery.guarded(draw.sequence, [&] { append(draw, row); });
    }
  }

  void append(const Draw& draw, const SpeechRow& row) {
    Sequence& sequence = *draw.sequence;
    Speaking& own = speaking(sequence);
    check_finite({.broken = row.token == SpeechRow::kBroken});
    if (sequence.job.wants_logits)
      own.listener.on_frame_logits(own.frame_at(own.rows.size()), draw.logits.get());
    own.rows.push_back(row);
    sequence.tokens.push_back(row.token);
    sequence.keys.push_back(own.keys.add(row));
    sequence.suspect = false;
    ++tools_.counts.generated_tokens;

    const bool is_frame = alphabet_.is_frame(row.token);
    if (is_frame) vocoder_.add(draw.sequence, std::span(row.codes).first(alphabet_.codes));
    if (is_frame && !sequence.drawn_out()) return;
    own.closed = true;
    sequence.ready = 0;
    vocoder_.close(draw.sequence, is_frame ? JobEnd::length : JobEnd::stopped);
  }

  DecodingTools tools_;
  SpeechAlphabet alphabet_;
  Buffer drawn_;  // A row for each draw of the latest step.
  Vocoder vocoder_;
  std::vector<Draw> proposed_;  // Of the step that is being queued.
  std::vector<Draw> drawing_;   // Of the one before, whose rows are on their way to the host.
  Pending<SpeechRow> rows_;
};

}  // namespace

std::unique_ptr<Decoding> make_speech_decoding(const DecodingTools& tools) {
  return std::make_unique<SpeechDecoding>(tools);
}

}  // namespace treadle
