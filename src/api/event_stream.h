#pragma once

#include <functional>
#include <optional>

#include "api/reply_plan.h"
#include "engine/job.h"
#include "text/detokenizer.h"
#include "treadle/event.h"
#include "treadle/request.h"

namespace treadle {

using EventHandler = std::function<void(const Event&)>;

/// Turns what the engine says of one job into its request's events: tokens become reasoning, text and tool
/// calls, and end tokens and stop strings end it.
class EventStream : public JobListener {
 public:
  /// Without a tokenizer there is no text.
  EventStream(const Request& request, const Job& job, size_t index, std::vector<int32_t> end_tokens,
              const Tokenizer* tokenizer, ReplyPlan plan, std::shared_ptr<const EventHandler> handler);

  std::span<const uint32_t> allowed_tokens() override {
    return guide_ ? guide_->allowed(parser_) : std::span<const uint32_t>();
  }
  bool may_mask() const override { return guide_.has_value(); }
  std::vector<std::vector<uint32_t>> guess_masks(std::span<const int32_t> drafts) override {
    return guide_ ? guide_->guess_masks(drafts, parser_) : std::vector<std::vector<uint32_t>>();
  }
  void on_prefill(int done, int reused) override;
  void on_logits(std::span<const int32_t> tokens, std::span<float> logits) override;
  void on_prompt_score(const Sample& sample) override;
  void on_block(std::span<const int32_t> tokens) override;
  bool is_end_token(int32_t token) const override;
  void on_draft_round(int drafted, int accepted) override {
    ++usage_.draft_rounds;
    usage_.drafted_tokens += drafted;
    usage_.accepted_drafts += accepted;
  }
  bool on_token(const Sample& sample) override;
  void on_end(JobEnd end, const Error* error) noexcept override;

 private:
  Event new_event(Event::Kind kind) const { return {.kind = kind, .index = index_, .usage = usage_}; }
  void report_first_prompt_token();
  void fill(Event& event, ReplyDelta delta);

  size_t index_;
  std::shared_ptr<const EventHandler> handler_;
  decltype(Request::on_logits) on_logits_;
  std::vector<int32_t> end_tokens_;
  int top_logprobs_;
  std::optional<int32_t> unreported_first_token_;
  std::optional<Detokenizer> detokenizer_;
  ReplyParser parser_;
  std::optional<ReplyGuide> guide_;
  uint64_t call_id_stem_;
  Usage usage_;
  double submitted_at_;
  bool in_blocks_;
  bool reports_blocks_;
};

}  // namespace treadle
