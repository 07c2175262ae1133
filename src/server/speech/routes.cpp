#include "server/routes.h"

#include "server/speech/relay.h"

namespace treadle {
namespace {

/// The library's messages begin with the setting, or with what they call the text.
ApiError with_field(const Error& error, const Call& call, const SpeechOrder& order) {
  ApiError named(error);
  if (named.status != 400) return named;
  const std::string_view message = error.what();
  const std::string first_word(message.substr(0, message.find(' ')));
  const bool blames_text = order.request.voices.empty() || message.starts_with("the text");
  named.param = call.body()[first_word] ? first_word : blames_text ? "input" : order.voice_field;
  return named;
}

}  // namespace

void create_speech(const SharedCall& call) {
  if (call->model->info().speech_rate == 0)
    reject("model", "'{}' writes text and cannot speak; /v1/models tells which can", call->model_name);
  const SpeechOrder order = read_speech_order(*call);
  try {
    relay_speech(call, order);
  } catch (const Error& error) {
    throw with_field(error, *call, order);
  }
}

void list_speech_voices(const SharedCall& call) {
  Json names = Json::array();
  if (const std::string& folder = call->settings().voices_folder; !folder.empty()) {
    for (const std::string& name : list_voices(folder)) names.push_back(name);
  }
  call->respond(Json::object({{"voices", names}}));
}

}  // namespace treadle
