#include "api/speech/speaker.h"

#include <algorithm>
#include <limits>

#include "core/error.h"
#include "core/log.h"
#include "core/system.h"
#include "models/speech/speech_network.h"

namespace treadle {
namespace {

constexpr float kLowestTemperature = 1e-5F;
constexpr int kNoFrameLimit = std::numeric_limits<int>::max();

SpeechTask task_of(const SpeechRequest& request, const SpeechAlphabet& alphabet) {
  check_sampling({.temperature = request.temperature, .top_k = request.top_k, .top_p = request.top_p}, 1);
  if (request.max_frames == 0 || request.max_frames < -1)
    fail("max_frames must be above 0, or -1 for no limit");
  if (request.min_frames < 0) fail("min_frames must not be negative");
  return {.rule = {std::max(request.temperature, kLowestTemperature), request.top_k, request.top_p},
          .seed = request.seed ? *request.seed : fresh_seed(),
          .min_frames = request.min_frames,
          .forced = frames_of(request.forced_codes, alphabet, "forced_codes")};
}

void append(SpeechRows& rows, const SpeechRows& more) {
  rows.insert(rows.end(), more.begin(), more.end());
}

}  // namespace

Speaker::Speaker(const SpeechRequest& request, const Model::State& model,
                 std::function<void(const Speech&)> on_piece)
    : alphabet_(as_speech(*model.network->network)->alphabet()),
      task_(task_of(request, alphabet_)),
      max_frames_(request.max_frames < 0 ? kNoFrameLimit : request.max_frames),
      context_(model.longest_sequence()),
      has_voices_(!request.voices.empty()),
      on_piece_(std::move(on_piece)),
      on_logits_(request.on_logits),
      submitted_at_(seconds_now()) {
  Request owner;
  owner.adapter = request.adapter;
  owner.tenant = request.tenant;
  settings_ = {.wants_logits = static_cast<bool>(on_logits_),
               .adapter = adapter_of(owner, model.info),
               .routing = on_logits_ ? model.routing : nullptr,
               .use_cache = request.use_cache,
               .cache_key = cache_key_of(owner, model)};
  script_ = script_of(request, model);
  status_.parts = static_cast<int>(script_.parts.size());
  for (const Script::Part& part : script_.parts) {
    const size_t rows = script_.instructions.size() + part.rows.size();
    if (std::cmp_less(rows, context_)) continue;
    fail(ErrorKind::context_overflow,
         "prompt is too long: {} rows > {} maximum; use fewer or shorter references", rows, context_ - 1);
  }
}

void Speaker::start(Engine& engine, std::shared_ptr<Generation::State> generation) {
  engine_ = &engine;
  generation_ = std::move(generation);
  generation_->sequences.resize(1);
  submit_part();
}

void Speaker::submit_part() {
  const Script::Part& part = script_.parts[status_.finished_parts];
  const bool last = status_.finished_parts + 1 == status_.parts;
  Job job = settings_;
  SpeechRows& prompt = task_.prompt = script_.instructions;
  if (has_voices_) job.resume_points.push_back(static_cast<int>(prompt.size()));
  for (const Take& take : takes_) {
    if (std::cmp_greater(prompt.size() + take.rows.size() + part.rows.size() + part.most_frames, context_))
      break;
    append(prompt, take.rows);
    if (&take == &takes_.front() && !last) job.resume_points.push_back(static_cast<int>(prompt.size()));
  }
  append(prompt, part.rows);
  task_.first_frame = status_.usage.generated_tokens;

  // The caller's own limit replaces the cap, except where a stall would use up the frames of later parts.
  const int room = std::min(max_frames_ - task_.first_frame, context_ - static_cast<int>(prompt.size()));
  capped_ = part.most_frames < room && (max_frames_ == kNoFrameLimit || !last);
  job.max_tokens = capped_ ? part.most_frames : room;
  earlier_ = status_.usage;
  status_.usage.prompt_tokens += static_cast<int>(prompt.size());
  generation_->sequences[0] = engine_->submit(speech_job(std::move(job), shared_from_this()));
}

void Speaker::on_prefill(int done, int reused) {
  status_.usage.read_tokens = earlier_.read_tokens + done;
  status_.usage.cached_tokens = earlier_.cached_tokens + reused;
}

void Speaker::on_sound(std::span<const int32_t> codes, std::span<const float> samples) {
  append(frames_, frames_of(codes, alphabet_, "the model's output"));
  Usage& usage = status_.usage;
  const double elapsed = seconds_now() - submitted_at_;
  if (usage.generated_tokens == 0) usage.prompt_seconds = elapsed;
  usage.generation_seconds = elapsed - usage.prompt_seconds;
  usage.generated_tokens = task_.first_frame + static_cast<int>(frames_.size());

  Speech piece = status_;
  piece.samples.assign(samples.begin(), samples.end());
  piece.codes.assign(codes.begin(), codes.end());
  on_piece_(piece);
}

SpeechEnd Speaker::finish_part(JobEnd end) {
  if (end == JobEnd::cancelled) return SpeechEnd::cancelled;
  if (end == JobEnd::length && !capped_) return SpeechEnd::length;
  Take take{script_.parts[status_.finished_parts].rows, end == JobEnd::length};
  if (take.stalled) ++status_.stalled_parts;
  if (++status_.finished_parts == status_.parts)
    return status_.stalled_parts > 0 ? SpeechEnd::stalled : SpeechEnd::stop;
  if (!frames_.empty()) {
    append(take.rows, std::exchange(frames_, {}));
    append(take.rows, script_.closing);
    remember(std::move(take));
  }
  submit_part();
  return SpeechEnd::not_yet;
}

void Speaker::remember(Take take) {
  // A stalled take invites more stalls, so it serves only while there is no other example of the voice.
  if (take.stalled && (has_voices_ || !takes_.empty())) return;
  if (takes_.size() == 2 || (!takes_.empty() && takes_.back().stalled)) takes_.pop_back();
  takes_.push_back(std::move(take));
}

void Speaker::on_end(JobEnd end, const Error* error) noexcept {
  try {
    if (error != nullptr) throw Error(*error);
    status_.end = finish_part(end);
  } catch (...) {
    status_.end = SpeechEnd::failed;
    status_.error = current_error();
  }
  if (status_.end == SpeechEnd::not_yet) return;
  // The engine may hold this listener until its next step, and the handlers may hold the model.
  sound_ = {};
  on_logits_ = nullptr;
  try {
    std::exchange(on_piece_, nullptr)(status_);
  } catch (...) {
    log_line("error", current_error().what());
  }
}

}  // namespace treadle
