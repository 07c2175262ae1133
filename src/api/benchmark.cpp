#include "api/benchmark.h"

#include <algorithm>
#include <cmath>

#include "api/denoising.h"
#include "api/plain_passes.h"
#include "api/speech/benchmark.h"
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

std::vector<Request> random_requests(const Model& model, int streams, int length, int max_tokens,
                                     const Sampling& sampling) {
  std::vector<Request> requests(
      streams,
      {.sampling = sampling, .max_tokens = max_tokens, .prefill_only = max_tokens == 0, .ignore_eos = true});
  for (int stream = 0; stream < streams; ++stream) {
    std::vector<int32_t> tokens(length);
    for (int i = 0; i < length; ++i)
      tokens[i] = static_cast<int32_t>(philox(stream, i, 0) % model.info().vocabulary);
    requests[stream].prompt = std::move(tokens);
    requests[stream].adapter = sole_adapter(model.info());
  }
  return requests;
}

Sampling greedy(const Sampling& sampling) {
  return {.temperature = 0, .seed = 0, .diffusion = sampling.diffusion};
}

std::vector<Reply> run_all(Model& model, std::vector<Request> requests,
                           const std::function<bool(const Event&)>& on_event = {}) {
  std::vector<Reply> replies = model.generate_batch(std::move(requests), on_event);
  for (const Reply& reply : replies) {
    if (reply.error) throw Error(*reply.error);
  }
  return replies;
}

/// Leaves the prompts in the cache, and returns the time that their timed part took. The last stream gets the
/// logits callback of `watched`.
double read_prompts(Model& model, const Workload& work, const Sampling& sampling,
                    const Request& watched = {}) {
  model.clear_cache();
  double seconds = 0;
  for (const int length : {work.depth, prompt_length(work)}) {
    if (length == 0) continue;
    std::vector<Request> requests = random_requests(model, work.streams, length, 1, greedy(sampling));
    requests.back().on_logits = watched.on_logits;
    // The untimed part's logits are of no interest, but only a watched request logs its experts.
    if (watched.on_logits && length == work.depth) requests.back().on_logits = [](auto, auto) {};
    seconds = 0;
    for (const Reply& reply : run_all(model, std::move(requests)))
      seconds = std::max(seconds, reply.usage.prompt_seconds);
  }
  return seconds;
}

/// A first token would cost a whole block, so both parts are timed from outside.
Trial run_denoising_trial(Model& model, const Workload& work, const Sampling& sampling) {
  Trial trial;
  model.clear_cache();
  for (const int length : {work.depth, prompt_length(work)}) {
    if (length == 0) continue;
    const double start = seconds_now();
    run_all(model, random_requests(model, work.streams, length, 0, sampling));
    wait_for_device(state_of(model));
    trial.seconds = seconds_now() - start;
  }
  trial.prompt_rate = static_cast<double>(work.prompt_tokens) * work.streams / trial.seconds;
  if (work.generation_tokens == 0) return trial;

  std::vector<Request> requests =
      random_requests(model, work.streams, prompt_length(work), work.generation_tokens, sampling);
  std::vector<DenoisedStream> streams;
  for (Request& request : requests) {
    request.report_blocks = true;
    streams.push_back({std::get<std::vector<int32_t>>(request.prompt)});
  }
  const uint64_t steps_before = model.stats().steps;
  const double start = seconds_now();
  run_all(model, std::move(requests), [&](const Event& event) {
    if (event.kind == Event::Kind::block) streams[event.index].blocks.push_back(event.block);
    return true;
  });
  const double seconds = seconds_now() - start;
  trial.seconds += seconds;
  trial.generation_rate = static_cast<double>(work.generation_tokens) * work.streams / seconds;
  trial.step_seconds = seconds / static_cast<double>(model.stats().steps - steps_before);

  trial.pass_seconds = time_plain_passes(state_of(model), streams);
  return trial;
}

}  // namespace

Trial run_trial(Model& model, const Workload& work, const Sampling& sampling) {
  if (model.info().speech_rate > 0) {
    Trial trial = run_speech_trial(model, work, sampling);
    trial.bytes_per_second =
        step_weight_bytes(model.info(), work.streams) * trial.generation_rate / work.streams;
    return trial;
  }
  const int length = prompt_length(work);
  if (length + work.generation_tokens >= model.stats().longest_sequence) {
    fail("the workload needs {} tokens, but the context holds {}", length + work.generation_tokens + 1,
         model.stats().longest_sequence);
  }
  if (plan_denoising({.sampling = sampling}, state_of(model)))
    return run_denoising_trial(model, work, sampling);
  const double start = seconds_now();
  Trial trial;
  const double prompt_seconds = read_prompts(model, work, sampling);
  trial.prompt_rate = static_cast<double>(work.prompt_tokens) * work.streams / prompt_seconds;

  if (work.generation_tokens > 0) {
    // The prompts are cached now, so every stream gets its first token in the same step, and timing starts.
    std::vector<Request> requests =
        random_requests(model, work.streams, length, work.generation_tokens + 1, sampling);
    const uint64_t steps_before = model.stats().steps;
    double seconds = 0;
    int most_steps = 0;
    double all_steps = 0;
    for (const Reply& reply : run_all(model, std::move(requests))) {
      const Usage& usage = reply.usage;
      const int steps = work.generation_tokens - usage.accepted_drafts;
      seconds = std::max(seconds, usage.generation_seconds);
      most_steps = std::max(most_steps, steps);
      all_steps += steps;
      trial.drafts_per_step += usage.drafted_tokens;
      trial.accepted_per_step += usage.accepted_drafts;
    }
    trial.drafts_per_step /= all_steps;
    trial.accepted_per_step /= all_steps;
    trial.step_seconds = seconds / most_steps;
    if (model.stats().steps - steps_before > static_cast<uint64_t>(work.generation_tokens) + 1) {
      fail(ErrorKind::out_of_memory, "{} streams of {} tokens do not fit the memory together", work.streams,
           length);
    }
    const ModelInfo& info = model.info();
    const size_t mean_length = length + work.generation_tokens / 2;
    const size_t cache_bytes =
        std::min(mean_length * info.cache_bytes_per_token, info.context_bytes) * work.streams;
    trial.generation_rate = static_cast<double>(work.generation_tokens) * work.streams / seconds;
    trial.bytes_per_second =
        (step_weight_bytes(info, work.streams) + static_cast<double>(cache_bytes)) / trial.step_seconds;
  }
  trial.seconds = seconds_now() - start;
  return trial;
}

LoadOptions without_drafts(LoadOptions options) {
  options.draft_model.clear();
  options.draft_kind.clear();
  options.draft_tokens = options.draft_quantize_bits = 0;
  return options;
}

Verdict verify_kernels(ModelSource source, const LoadOptions& options, const Workload& work,
                       const Sampling& sampling) {
  source.max_layers = kVerifiedLayers;
  source.routing = std::make_shared<RoutingLog>();
  Model tested = load_model(source, options);
  const ModelInfo& info = tested.info();
  const bool quantises = options.quantize_bits > 0 || !options.quantize_mode.empty();
  const bool int8_activations =
      info.device == "cpu" && (quantises || info.weight_bytes < info.parameters * 3 / 2);
  Verdict verdict{.bound = int8_activations ? 5e-2 : 2e-2};
  const auto load_reference = [&] {
    LoadOptions plain = options;
    plain.device = "reference";
    plain.kernels.clear();
    plain.memory_limit = 0;
    source.routing->replay = true;
    return load_model(source, plain);
  };
  if (info.speech_rate > 0) return {speech_error(tested, load_reference, work), verdict.bound};

  // The last stream stands for all: it is the one furthest into the batch. Its prompt's logits are kept, and
  // then those of a few decoding steps, which start from one more token so that no row is computed twice.
  // Of a diffusion model, those of one denoising step are.
  Sampling settings = greedy(sampling);
  const auto plan = plan_denoising({.sampling = settings}, state_of(tested));
  if (plan && plan->method == DenoisingPlan::Method::self_speculation)
    fail("--verify checks the same kernels with --generation-mode diffusion; use that");
  if (plan) settings.diffusion.max_denoising_steps = 1;
  const int length = prompt_length(work);
  const int tokens_in_all = plan ? plan->block_length - length % plan->block_length : kVerifiedTokens + 1;
  const int head_start = plan ? 0 : 1;
  std::vector<Request> requests =
      random_requests(tested, work.streams, length + head_start, tokens_in_all - head_start, settings);
  std::vector<std::vector<float>> seen;
  std::vector<int32_t> text;
  requests.back().on_logits = [&](std::span<const int32_t> tokens, std::span<float> logits) {
    seen.emplace_back(logits.begin(), logits.end());
    text.assign(tokens.begin(), tokens.end());
  };
  if (!plan) read_prompts(tested, work, settings, requests.back());
  run_all(tested, std::move(requests));

  Request replayed = random_requests(tested, work.streams, length, tokens_in_all, settings).back();
  size_t row = 0;
  replayed.on_logits = [&](std::span<const int32_t> before, std::span<float> logits) {
    verdict.error = std::max(verdict.error, relative_error(seen.at(row++), logits));
    if (before.size() < text.size())
      logits[text[before.size()]] = 1e30F;  // Makes the reference follow the same text.
  };
  load_reference().generate(std::move(replayed));
  return verdict;
}

}  // namespace treadle
