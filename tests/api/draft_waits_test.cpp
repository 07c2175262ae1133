// On a device that runs ahead, penalties and grammars must not make a round wait more than once.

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
void expect_one_wait_a_round(Request request, int rounds_cut_short) {
  request.max_tokens = 120;
  request.ignore_eos = true;
  request.top_logprobs = 0;
  FaultPlan plan;
  LoadOptions options;
  options.draft_model = kFolder;
  options.draft_tokens = 5;
  Model model = load_model(
      {.name = kFolder, .device = [&] { return std::make_unique<FailingBackend>(plan, true); }}, options);
  Reply reply;
  std::vector<int> waits;  // At each token, so that the idle engine's checks of its device are left out.
  std::promise<void> ended;
  const std::future<void> end = ended.get_future();
  const Generation generation = model.submit({request}, [&](const Event& event) {
    reply.usage = event.usage;
    if (event.kind == Event::Kind::end) ended.set_value();
    if (event.kind != Event::Kind::token) return;
    reply.tokens.push_back(event.token);
    waits.push_back(plan.waits);
  });
  end.wait();
  ASSERT_EQ(waits.size(), 120);
  const int after_first_token = waits.back() - waits.front();
  const int steps = reply.usage.generated_tokens - reply.usage.accepted_drafts;
  EXPECT_GE(reply.usage.accepted_drafts, 20);
  EXPECT_LE(1 + after_first_token, steps + rounds_cut_short);
  // Only the last token may come without a round.
  EXPECT_LE(after_first_token, reply.usage.draft_rounds + 1);
  EXPECT_EQ(scores_of(reply),
            scores_of(Model::load(kFolder, {.device = "cpu", .threads = 1}).generate(request)));
}

TEST(ARoundWaitsOnce, WithPenalties) {
  expect_one_wait_a_round({.prompt = "The loom",
                           .sampling = {.temperature = 0,
                                        .repetition_penalty = 1.1F,
                                        .frequency_penalty = 0.05F,
                                        .repetition_context_size = 3}},
                          0);
}

TEST(ARoundWaitsOnce, WithAGrammar) {
  expect_one_wait_a_round({.prompt = "The loom",
                           .sampling = {.temperature = 0.05F, .seed = 1},
                           .format = {OutputFormat::Kind::regex, "[^aeiou]{1000}"}},
                          0);
}

TEST(ARoundWaitsOnce, AlsoWhereAThinkingBudgetRunsOut) {
  Chat chat = Chat{}.add("user", "Hello").add("assistant", "<think>\nSo");
  chat.add_generation_prompt = false;
  chat.continue_final_message = true;
  chat.reasoning = {.budget = 21, .start_token = "<think>", .end_token = "</think>"};
  expect_one_wait_a_round({.prompt = chat, .sampling = {.temperature = 0}}, 3);
}

}  // namespace
}  // namespace treadle
