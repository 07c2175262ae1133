#include "api/benchmark.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "backend/inspect.h"
#include "core/error.h"
#include "core/philox.h"
#include "core/system.h"

namespace treadle {
namespace {

// Every layer runs the same kernels, and the reference back end would need minutes for all of them.
constexpr int kVerifiedLayers = 2;
constexpr int kVerifiedTokens = 4;

int prompt_length(const Workload& work) {
  return work.depth + std::max(1, work.prompt_tokens);
}

/// The weights that a step reads, if its streams choose their experts evenly and independently.
double step_weight_bytes(const ModelInfo& info, int streams) {
  const double chosen_by_any = 1 - std::pow(1 - info.expert_share, streams);
  return static_cast<double>(info.step_bytes) +
         static_cast<double>(info.expert_bytes) * (chosen_by_any - info.expert_share);
}

std::vector<Request> random_requests(const Model& model, int streams, int length, int max_tokens) {
  std::vector<Request> requests(
      streams, {.sampling = {.temperature = 0}, .max_tokens = max_tokens, .ignore_eos = true});
  for (int stream = 0; stream < streams; ++stream) {
    std::vector<int32_t> tokens(length);
    for (int i = 0; i < length; ++i)
      tokens[i] = static_cast<int32_t>(philox(stream, i, 0) % model.info().vocabulary);
    requests[stream].prompt = std::move(tokens);
    requests[stream].adapter = sole_adapter(model.info());
  }
  return requests;
}

std::vector<Reply> run_all(Model& model, std::vector<Request> requests) {
  std::vector<Reply> replies = model.generate_batch(std::move(requests));
  for (const Reply& reply : replies) {
    if (reply.error) throw Error(*reply.error);
  }
  return replies;
}

/// Leaves the prompts in the cache, and returns the time that their timed part took. The last stream gets the
/// logits callback of `watched`.
double read_prompts(Model& model, const Workload& work, const Request& watched = {}) {
  model.clear_cache();
  double seconds = 0;
  for (const int length : {work.depth, prompt_length(work)}) {
    if (length == 0) continue;
    std::vector<Request> requests = random_requests(model, work.streams, length, 1);
    requests.back().on_logits = watched.on_logits;
    seconds = 0;
    for (const Reply& reply : run_all(model, std::move(requests)))
      seconds = std::max(seconds, reply.usage.prompt_seconds);
  }
  return seconds;
}

}  // namespace

Trial run_trial(Model& model, const Workload& work, const Sampling& sampling) {
  const int length = prompt_length(work);
  if (length + work.generation_tokens >= model.stats().longest_sequence) {
    fail("the workload needs {} tokens, but the context holds {}", length + work.generation_tokens + 1,
         model.stats().longest_sequence);
  }
  const double start = seconds_now();
  Trial trial;
  const double prompt_seconds = read_prompts(model, work);
  trial.prompt_rate = static_cast<double>(work.prompt_tokens) * work.streams / prompt_seconds;

  if (work.generation_tokens > 0) {
    // The prompts are cached now, so every stream gets its first token in the same step, and timing starts.
    std::vector<Request> requests = random_requests(model, work.streams, length, work.generation_tokens + 1);
    for (Request& request : requests) request.sampling = sampling;
    const uint64_t steps_before = model.stats().steps;
    double seconds = 0;
    for (const Reply& reply : run_all(model, std::move(requests)))
      seconds = std::max(seconds, reply.usage.generation_seconds);
    if (model.stats().steps - steps_before != static_cast<uint64_t>(work.generation_tokens) + 1) {
      fail(ErrorKind::out_of_memory, "{} streams of {} tokens do not fit the memory together", work.streams,
           length);
    }
    const ModelInfo& info = model.info();
    const size_t mean_length = length + work.generation_tokens / 2;
    const size_t cache_bytes =
        std::min(mean_length * info.cache_bytes_per_token, info.context_bytes) * work.streams;
    trial.generation_rate = static_cast<double>(work.generation_tokens) * work.streams / seconds;
    trial.bytes_per_second = (step_weight_bytes(info, work.streams) + static_cast<double>(cache_bytes)) *
                             work.generation_tokens / seconds;
  }
  trial.seconds = seconds_now() - start;
  return trial;
}

Verdict verify_kernels(ModelSource source, const LoadOptions& options, const Workload& work) {
  source.max_layers = kVerifiedLayers;
  source.routing = std::make_shared<RoutingLog>();
  Model tested = load_model(source, options);
  // The last stream stands for all: it is the one furthest into the batch. Its prompt's logits are kept, and
  // then those of a few decoding steps, which start from one more token so that no row is computed twice.
  const int length = prompt_length(work);
  std::vector<Request> requests = random_requests(tested, work.streams, length + 1, kVerifiedTokens);
  std::map<size_t, std::vector<float>> seen;
  std::vector<int32_t> text;
  requests.back().on_logits = [&](std::span<const int32_t> tokens, std::span<float> logits) {
    seen[tokens.size()].assign(logits.begin(), logits.end());
    text.assign(tokens.begin(), tokens.end());
  };
  read_prompts(tested, work, requests.back());
  run_all(tested, std::move(requests));

  const ModelInfo& info = tested.info();
  const bool int8_activations = info.device == "cpu" && info.weight_bytes < info.parameters * 3 / 2;
  Verdict verdict{.bound = int8_activations ? 5e-2 : 2e-2};
  Request replayed = random_requests(tested, work.streams, length, kVerifiedTokens + 1).back();
  replayed.on_logits = [&](std::span<const int32_t> before, std::span<float> logits) {
    verdict.error = std::max(verdict.error, relative_error(seen.at(before.size()), logits));
    if (before.size() < text.size())
      logits[text[before.size()]] = 1e30F;  // Makes the reference follow the same text.
  };
  LoadOptions plain = options;
  plain.device = "reference";
  plain.kernels.clear();
  plain.memory_limit = 0;
  source.routing->replay = true;
  load_model(source, plain).generate(std::move(replayed));
  return verdict;
}

}  // namespace treadle
