#include "engine/token_decoding.h"

namespace treadle {
namespace {

class TokenDecoding : public Decoding {
 public:
  explicit TokenDecoding(const DecodingTools& tools) : tools_(tools) {}

  bool adopt(Sequence& /*sequence*/) override { return true; }

  void propose(Turns turns) override {
    for (Turn* turn : turns) {
      if (turn->sequence->job.max_tokens > 0 && turn->rows == turn->sequence->unfed())
        turn->input.outputs = 1;
    }
  }

  void collect() override {
    if (drawing_.empty()) return;
    const std::span<const Sample> samples = tools_.backend.samples();
    for (const SharedSequence& sequence : std::exchange(drawing_, {}))
      tools_.delivery.deliver(sequence, samples[std::exchange(sequence->pending_row, -1)]);
  }

  void conclude(Turns turns, const Tensor& logits) override {
    std::vector<SharedSequence> due;
    std::vector<SampleRow> settings;
    for (const Turn* turn : turns) {
      if (turn->input.outputs == 0) continue;
      const SharedSequence& sequence = due.emplace_back(turn->sequence);
      SampleRow& row = settings.emplace_back();
      tools_.delivery.show_logits(sequence, sequence->length(), logits.slice_rows(turn->first_output, 1));
      tools_.delivery.guarded(sequence, [&] {
        row = sequence->sampler.row_after(sequence->tokens);
        row.top_logprobs = sequence->job.top_logprobs;
        row.allowed = sequence->job.listener->allowed_tokens();
      });
    }
    if (due.empty()) return;
    const int count = static_cast<int>(due.size());
    tools_.backend.sample({logits.slice_rows(turns[0]->first_output, count), settings, tools_.chosen});
    for (int row = 0; row < count; ++row) due[row]->pending_row = row;
    drawing_ = std::move(due);
    if (!tools_.settings.run_ahead) collect();
  }

  std::vector<SharedSequence> abandon() override {
    // The tokens are drawn again, and come out the same.
    for (const SharedSequence& sequence : drawing_) sequence->pending_row = -1;
    return std::exchange(drawing_, {});
  }

 private:
  DecodingTools tools_;
  std::vector<SharedSequence> drawing_;  // Whose tokens the back end is drawing.
};

}  // namespace

std::unique_ptr<Decoding> make_token_decoding(const DecodingTools& tools) {
  return std::make_unique<TokenDecoding>(tools);
}

}  // namespace treadle
