// On a device that runs ahead, penalties and grammars must not make a round wait for each draft.

#include "api/failing_backend.h"
#include "api/model_state.h"
#include "support/support.h"

namespace treadle {
namespace {

constexpr const char* kFolder = "tests/goldens/llama";

std::vector<std::pair<int32_t, float>> scores_of(const Reply& reply) {
  std::vector<std::pair<int32_t, float>> scores;
  scores.reserve(reply.tokens.size());
  for (const Token& token : reply.tokens) scores.emplace_back(token.id, token.logprob);
  return scores;
}

/// The model drafts for itself, so it is right wherever the request's settings do not interfere.
void expect_verdicts(Request request, int spare_waits) {
  request.max_tokens = 120;
  request.ignore_eos = true;
  request.top_logprobs = 0;
  FaultPlan plan;
  LoadOptions options;
  options.draft_model = kFolder;
  options.draft_tokens = 5;
  Model model = load_model(
      {.name = kFolder, .device = [&] { return std::make_unique<FailingBackend>(plan, true); }}, options);
  plan.verdicts = 0;
  const Reply reply = model.generate(request);
  const int steps = reply.usage.generated_tokens - reply.usage.accepted_drafts;
  EXPECT_GE(reply.usage.accepted_drafts, 20);
  EXPECT_LE(plan.verdicts, steps + spare_waits);
  EXPECT_EQ(scores_of(reply),
            scores_of(Model::load(kFolder, {.device = "cpu", .threads = 1}).generate(request)));
}

TEST(ARoundWaitsOnce, WithPenalties) {
  expect_verdicts({.prompt = "The loom",
                   .sampling = {.temperature = 0,
                                .repetition_penalty = 1.1F,
                                .frequency_penalty = 0.05F,
                                .repetition_context_size = 3}},
                  0);
}

TEST(ARoundWaitsOnce, WithAGrammar) {
  expect_verdicts({.prompt = "The loom",
                   .sampling = {.temperature = 0.05F, .seed = 1},
                   .format = {OutputFormat::Kind::regex, "[^aeiou]{1000}"}},
                  0);
}

TEST(ARoundWaitsOnce, ExceptWhereAThinkingBudgetRunsOut) {
  Chat chat = Chat{}.add("user", "Hello").add("assistant", "<think>\nSo");
  chat.add_generation_prompt = false;
  chat.continue_final_message = true;
  chat.reasoning = {.budget = 21, .start_token = "<think>", .end_token = "</think>"};
  expect_verdicts({.prompt = chat, .sampling = {.temperature = 0}}, 3);
}

}  // namespace
}  // namespace treadle
