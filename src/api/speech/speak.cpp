#include "api/event_queue.h"
#include "api/speech/clips.h"
#include "api/speech/speaker.h"
#include "core/error.h"

namespace treadle {
namespace {

void check_speaks(const ModelInfo& info) {
  if (info.speech_rate == 0)
    fail("model {} writes text and cannot speak; use a speech model, of the family fish_omni", info.name);
}

}  // namespace

Generation Model::submit_speech(const SpeechRequest& request, std::function<void(const Speech&)> on_piece) {
  check_speaks(info());
  if (!on_piece) fail("submit_speech needs a handler");
  auto speaker = std::make_shared<Speaker>(request, *state_, std::move(on_piece));
  auto generation = std::make_shared<Generation::State>(Generation::State{state_->worker->mailbox()});
  const bool posted = generation->mailbox->post(
      [generation, speaker = std::move(speaker)](Engine& engine) { speaker->start(engine, generation); });
  if (!posted) fail(ErrorKind::unavailable, "the model is being unloaded");
  return Generation(std::move(generation));
}

Speech Model::speak(const SpeechRequest& request, const std::function<bool(const Speech&)>& on_piece) {
  const auto queue = std::make_shared<EventQueue<Speech>>();
  const Generation generation = submit_speech(request, [queue](const Speech& piece) { queue->push(piece); });
  Speech last;
  Speech whole;
  // Even after an exception the request is seen to its end, since `on_logits` may use the caller's stack.
  std::exception_ptr failure;
  while (last.end == SpeechEnd::not_yet) {
    for (Speech& piece : queue->take()) {
      try {
        if (!on_piece) {
          whole.samples.insert(whole.samples.end(), piece.samples.begin(), piece.samples.end());
          whole.codes.insert(whole.codes.end(), piece.codes.begin(), piece.codes.end());
        } else if (!failure && !on_piece(piece)) {
          generation.cancel();
        }
      } catch (...) {
        failure = std::current_exception();
        generation.cancel();
      }
      last = std::move(piece);
    }
  }
  if (failure) std::rethrow_exception(failure);
  if (last.error) throw Error(*last.error);
  state_->worker->call([](Engine&) {});  // Waits until the last step's figures are in `stats`.
  last.samples = std::move(whole.samples);
  last.codes = std::move(whole.codes);
  return last;
}

std::vector<int32_t> Model::encode_speech(std::string_view audio) {
  check_speaks(info());
  return state_->clips->codes_of(audio, "the clip", "");
}

}  // namespace treadle
