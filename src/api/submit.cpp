#include <algorithm>
#include <random>

#include "api/denoising.h"
#include "api/event_stream.h"
#include "api/generation_state.h"
#include "api/model_state.h"
#include "core/error.h"
#include "core/utf8.h"
#include "treadle/stream.h"

namespace treadle {

namespace {

Sampling with_defaults(Sampling sampling, const Sampling& defaults) {
  if (!sampling.temperature) sampling.temperature = defaults.temperature;
  if (!sampling.top_k) sampling.top_k = defaults.top_k;
  if (!sampling.top_p) sampling.top_p = defaults.top_p;
  if (!sampling.min_p) sampling.min_p = defaults.min_p;
  if (!sampling.repetition_penalty) sampling.repetition_penalty = defaults.repetition_penalty;
  if (!sampling.seed) sampling.seed = fresh_seed();
  return sampling;
}

void check_ids(std::span<const int32_t> ids, std::string_view name, int vocabulary) {
  for (const int32_t id : ids) {
    if (id < 0 || id >= vocabulary)
      fail("{} has the token {}, but the model's ids run from 0 to {}", name, id, vocabulary - 1);
  }
}

void check_request(const Request& request, const ModelInfo& info) {
  if (info.speech_rate > 0)
    fail("model {} speaks and cannot write text; use 'treadle speak' or /v1/audio/speech", info.name);
  if (request.max_tokens == 0 && !request.prefill_only) fail("max_tokens must not be 0; use -1 for no limit");
  const int most = std::min(kMaxTopLogprobs, info.vocabulary);
  if (request.top_logprobs < -1 || request.top_logprobs > most)
    fail("top_logprobs must be from 0 to {}, but is {}", most, request.top_logprobs);
  for (const std::string& stop : request.stop) {
    if (stop.empty()) fail("stop must not hold an empty string");
    if (valid_utf8_prefix(stop) != stop.size()) fail("stop must be UTF-8 text");
  }
  check_ids(request.extra_end_tokens, "extra_end_tokens", info.vocabulary);
  check_sampling(request.sampling, info.vocabulary);
  adapter_of(request, info);
}

std::vector<int32_t> tokens_of(const Request& request, const Model::State& model) {
  const auto* ids = std::get_if<std::vector<int32_t>>(&request.prompt);
  const auto* text = std::get_if<std::string>(&request.prompt);
  std::vector<int32_t> tokens =
      ids != nullptr ? *ids : model.codec().encode(request.prompt, request.add_special_tokens);
  if (tokens.empty() && ids == nullptr && text == nullptr)
    fail("the chat template of {} renders nothing; mend it or give another with --chat-template",
         model.info.name);
  if (tokens.empty() || (text != nullptr && text->empty())) fail("prompt is empty");
  check_ids(tokens, "prompt", model.info.vocabulary);
  return tokens;
}

void set_prompt(Job& job, const Request& request, const Model::State& model) {
  const bool needs_points = model.network->cache.needs_resume_points();
  if (const Chat* chat = chat_with_media(request.prompt)) {
    model.media_codec().lay_out(*chat, needs_points, job);
    return check_ids(job.prompt, "prompt", model.info.vocabulary);
  }
  job.prompt = tokens_of(request, model);
  if (const auto* chat = std::get_if<Chat>(&request.prompt); chat != nullptr && needs_points)
    job.resume_points = model.codec().resume_points(*chat, job.prompt);
}

/// How many tokens may be generated, if a block may reach `overhang` rows past the last.
int room_for(const Request& request, size_t prompt_length, int overhang, const Model::State& model) {
  const int longest = model.longest_sequence(overhang);
  const int allowed = request.prefill_only ? longest : longest - 1;
  if (std::cmp_greater(prompt_length, allowed)) {
    fail(ErrorKind::context_overflow, "prompt is too long: {} tokens > {} maximum ({} is {} tokens{})",
         prompt_length, std::max(0, allowed),
         longest < model.info.context_size ? "the longest context that fits the memory limit"
                                           : "the context size",
         longest, request.prefill_only ? "" : ", and the reply needs at least one");
  }
  if (request.prefill_only) return 0;
  const int room = longest - static_cast<int>(prompt_length);
  return request.max_tokens < 0 ? room : std::min(room, request.max_tokens);
}

Job make_job(const Request& request, size_t index, const Model::State& model,
             std::shared_ptr<const EventHandler> handler) {
  check_request(request, model.info);
  const std::optional<DenoisingPlan> denoising = plan_denoising(request, model);
  Job job{.sampling = with_defaults(request.sampling, model.info.sampling),
          .xtc_exempt = model.xtc_exempt,
          .top_logprobs = request.top_logprobs,
          .score_prompt = request.score_prompt,
          .wants_logits = static_cast<bool>(request.on_logits),
          .adapter = adapter_of(request, model.info),
          .use_cache = request.use_cache,
          .cache_key = cache_key_of(request, model)};
  if (job.wants_logits && model.network->parameters.has_experts) job.routing = model.routing;
  set_prompt(job, request, model);
  job.max_tokens = room_for(request, job.prompt.size(), denoising ? denoising->block_length : 0, model);
  if (!job.media.empty()) model.media_codec().prepare(job);
  job.draft_adapter = model.draft_adapter;
  if (denoising) job.sampling.repetition_penalty = 1;  // A checkpoint's own is for tokens drawn one by one.
  std::vector<int32_t> ends = request.extra_end_tokens;
  job.xtc_exempt.insert(job.xtc_exempt.end(), ends.begin(), ends.end());
  if (!request.ignore_eos)
    ends.insert(ends.end(), model.info.end_tokens.begin(), model.info.end_tokens.end());
  if (!request.stop.empty()) model.codec();  // Throws if there is no text to match.
  job.listener = std::make_shared<EventStream>(
      request, job, index, ends, model.text ? &model.text->tokenizer() : nullptr,
      plan_reply(request, job.prompt, ends, denoising.has_value(), model), std::move(handler));
  return job;
}

}  // namespace

int adapter_of(const Request& request, const ModelInfo& info) {
  if (request.adapter.empty()) return -1;
  std::string known;
  for (size_t index = 0; index < info.adapters.size(); ++index) {
    if (info.adapters[index] == request.adapter) return static_cast<int>(index);
    known += (index > 0 ? ", " : "") + info.adapters[index];
  }
  fail("adapter '{}' is not loaded; this model has {}", request.adapter, known.empty() ? "none" : known);
}

uint64_t fresh_seed() {
  std::random_device entropy;
  return uint64_t{entropy()} << 32 | entropy();
}

std::string cache_key_of(const Request& request, const Model::State& model) {
  const int adapter = adapter_of(request, model.info);
  const std::string weights = adapter < 0 ? "" : model.adapter_fingerprints[adapter];
  return request.tenant.empty() ? weights : weights + ":" + request.tenant;
}

void Generation::cancel() const {
  if (!state_) return;
  state_->mailbox->post([state = state_](Engine& engine) {
    for (const auto& sequence : state->sequences) engine.cancel(sequence);
  });
}

void Model::check(const Request& request) const {
  make_job(request, 0, *state_, nullptr);
}

Generation Model::submit(std::vector<Request> requests, std::function<void(const Event&)> on_event) {
  if (!on_event) fail("submit needs an event handler");
  const auto handler = std::make_shared<const EventHandler>(std::move(on_event));
  std::vector<Job> jobs;
  for (size_t index = 0; index < requests.size(); ++index) {
    try {
      jobs.push_back(make_job(requests[index], index, *state_, handler));
    } catch (const Error& error) {
      if (requests.size() == 1) throw;
      fail(error.kind(), "{} (in request {} of {})", error.what(), index + 1, requests.size());
    }
  }
  auto generation = std::make_shared<Generation::State>(Generation::State{state_->worker->mailbox()});
  const bool posted = generation->mailbox->post([generation, jobs = std::move(jobs)](Engine& engine) mutable {
    for (Job& job : jobs) generation->sequences.push_back(engine.submit(std::move(job)));
  });
  if (!posted) fail(ErrorKind::unavailable, "the model is being unloaded");
  return Generation(std::move(generation));
}

std::vector<Reply> Model::generate_batch(std::vector<Request> requests,
                                         const std::function<bool(const Event&)>& on_event) {
  std::vector<Reply> replies(requests.size());
  Stream<Event> stream(*this, std::move(requests));
  while (const std::optional<Event> event = stream.next()) {
    replies[event->index].add(*event);
    if (on_event && !on_event(*event)) stream.cancel();
  }
  // The last events come from within a step; this waits until its figures are in `stats`.
  state_->worker->call([](Engine&) {});
  return replies;
}

Reply Model::generate(Request request, const std::function<bool(const Event&)>& on_event) {
  std::vector<Request> requests;
  requests.push_back(std::move(request));
  Reply reply = std::move(generate_batch(std::move(requests), on_event)[0]);
  if (reply.error) throw Error(*reply.error);
  return reply;
}

std::vector<std::vector<float>> Model::next_logits(std::vector<Request> requests) {
  std::vector<std::vector<float>> rows(requests.size());
  for (size_t index = 0; index < requests.size(); ++index) {
    Request& request = requests[index];
    request.prefill_only = false;
    request.max_tokens = 1;
    if (plan_denoising(request, *state_))
      fail("diffusion gives no logits for a next token; watch its blocks with on_logits");
    request.on_logits = [&row = rows[index], watch = std::move(request.on_logits)](
                            std::span<const int32_t> tokens, std::span<float> logits) {
      row.assign(logits.begin(), logits.end());
      if (watch) watch(tokens, logits);
    };
  }
  for (const Reply& reply : generate_batch(std::move(requests))) {
    if (reply.error) throw Error(*reply.error);
  }
  return rows;
}

}  // namespace treadle
