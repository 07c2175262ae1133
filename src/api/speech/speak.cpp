#include "api/speech/clips.h"
#include "api/speech/speaker.h"
#include "core/error.h"
#include "treadle/stream.h"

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
  Speech last;
  Speech whole;
  Stream<Speech> stream(*this, request);
  while (std::optional<Speech> piece = stream.next()) {
    if (!on_piece) {
      whole.samples.insert(whole.samples.end(), piece->samples.begin(), piece->samples.end());
      whole.codes.insert(whole.codes.end(), piece->codes.begin(), piece->codes.end());
    } else if (!on_piece(*piece)) {
      stream.cancel();
    }
    last = std::move(*piece);
  }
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
