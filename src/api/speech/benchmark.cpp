#include "api/speech/benchmark.h"

#include <algorithm>
#include <deque>

#include "backend/inspect.h"
#include "core/error.h"
#include "core/philox.h"
#include "core/system.h"
#include "treadle/speech.h"
#include "treadle/stream.h"

namespace treadle {
namespace {

constexpr int kVerifiedFrames = 4;
constexpr int kTextTokens = 256;  // Every tokenizer starts with so many.

SpeechRequest random_request(const ModelInfo& info, const Workload& work, int stream, int frames) {
  if (work.depth > 0 || work.prompt_tokens < 2)
    fail("a speech model needs -p 2 or more, and takes no --depth");
  if (frames < 2) fail("a speech model needs -g 2 or more");
  SpeechRequest request{
      .seed = stream, .max_frames = frames, .min_frames = frames, .adapter = sole_adapter(info)};
  for (int row = 0; row < work.prompt_tokens; ++row) {
    request.prompt_rows.push_back(static_cast<int32_t>(philox(stream, row, 0) % kTextTokens));
    request.prompt_rows.insert(request.prompt_rows.end(), info.frame_codes, 0);
  }
  return request;
}

/// Returns the last piece of each, with all of its codes.
std::vector<Speech> run_all(Model& model, const std::vector<SpeechRequest>& requests) {
  std::deque<Stream<Speech>> streams;
  for (const SpeechRequest& request : requests) streams.emplace_back(model, request);
  std::vector<Speech> results;
  for (Stream<Speech>& stream : streams) {
    Speech& result = results.emplace_back();
    while (std::optional<Speech> piece = stream.next()) {
      if (piece->error) throw Error(*piece->error);
      result.codes.insert(result.codes.end(), piece->codes.begin(), piece->codes.end());
      piece->codes = std::move(result.codes);
      result = std::move(*piece);
    }
  }
  return results;
}

}  // namespace

Trial run_speech_trial(Model& model, const Workload& work, const Sampling& sampling) {
  std::vector<SpeechRequest> requests;
  for (int stream = 0; stream < work.streams; ++stream) {
    SpeechRequest& request =
        requests.emplace_back(random_request(model.info(), work, stream, work.generation_tokens));
    request.temperature = sampling.temperature.value_or(request.temperature);
    request.top_k = sampling.top_k.value_or(request.top_k);
    request.top_p = sampling.top_p.value_or(request.top_p);
    request.seed = sampling.seed.value_or(0) + stream;
  }
  model.clear_cache();
  const uint64_t preemptions = model.stats().preemptions;
  const double start = seconds_now();
  const std::vector<Speech> results = run_all(model, requests);
  Trial trial{.seconds = seconds_now() - start};
  if (model.stats().preemptions > preemptions)
    fail(ErrorKind::out_of_memory, "{} streams do not fit the memory together", work.streams);

  // From the first sound of any stream, so the rate also bears the reading of the later prompts.
  double earliest = trial.seconds;
  int frames = 0;
  for (const Speech& result : results) {
    earliest = std::min(earliest, result.usage.prompt_seconds);
    trial.first_sound_seconds = std::max(trial.first_sound_seconds, result.usage.prompt_seconds);
    frames += result.usage.generated_tokens - 1;
  }
  const double seconds = trial.seconds - earliest;
  trial.prompt_rate = work.prompt_tokens * work.streams / trial.first_sound_seconds;
  trial.generation_rate = frames / seconds;
  return trial;
}

double speech_error(Model& tested, FunctionRef<Model()> load_reference, const Workload& work) {
  std::vector<SpeechRequest> requests;
  requests.reserve(work.streams);
  for (int stream = 0; stream < work.streams; ++stream)
    requests.push_back(random_request(tested.info(), work, stream, kVerifiedFrames));
  // The last stream stands for all: it is the one furthest into the batch.
  SpeechRequest& watched = requests.back();
  std::vector<std::vector<float>> seen;
  watched.on_logits = [&](int, std::span<const float> logits) {
    seen.emplace_back(logits.begin(), logits.end());
  };
  watched.forced_codes = run_all(tested, requests).back().codes;

  double error = 0;
  watched.on_logits = [&](int frame, std::span<const float> logits) {
    const size_t width = logits.size() / tested.info().frame_codes;
    for (size_t first = 0, end = 1 + width; end <= logits.size(); first = std::exchange(end, end + width)) {
      error = std::max(error, relative_error(std::span(seen.at(frame)).subspan(first, end - first),
                                             logits.subspan(first, end - first)));
    }
  };
  load_reference().speak(watched);
  return error;
}

}  // namespace treadle
