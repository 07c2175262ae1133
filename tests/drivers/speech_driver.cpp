// With FOLDER and DEVICE, speaks the request that standard input has as JSON, and prints the codes, the
// samples and the logits. Without them, prints the parts of each text in a list.

#include <iostream>
#include <iterator>

#include "core/error.h"
#include "core/json.h"
#include "text/speech_text.h"
#include "treadle/speech.h"

namespace treadle {
namespace {

std::vector<int32_t> integers(const Json& list) {
  std::vector<int32_t> values;
  if (list.is_null()) return values;
  for (const Json& value : list.as_array()) values.push_back(static_cast<int32_t>(value.as_integer()));
  return values;
}

Json split(const Json& texts) {
  Json all = Json::array();
  for (const Json& text : texts.as_array()) {
    const std::vector<std::string> parts = split_speech_text(text.as_string());
    all.push_back(Json::Array(parts.begin(), parts.end()));
  }
  return all;
}

Json speak(Model model, const Json& given) {
  SpeechRequest request{.text = given["text"].as_string(),
                        .seed = given["seed"].as_integer(),
                        .max_frames = static_cast<int>(given["max_frames"].as_integer()),
                        .forced_codes = integers(given["forced"])};
  for (const Json& voice : given["voices"].as_array())
    request.voices.push_back(
        {.transcript = voice["transcript"].as_string(), .codes = integers(voice["codes"])});
  Json draws = Json::array();
  request.on_logits = [&](int frame, std::span<const float> logits) {
    draws.push_back(Json::object({{"frame", frame}, {"logits", Json::Array(logits.begin(), logits.end())}}));
  };
  const Speech speech = model.speak(request);
  return Json::object({{"codes", Json::Array(speech.codes.begin(), speech.codes.end())},
                       {"samples", Json::Array(speech.samples.begin(), speech.samples.end())},
                       {"stalled_parts", speech.stalled_parts},
                       {"draws", draws}});
}

}  // namespace
}  // namespace treadle

int main(int count, char** arguments) {
  using treadle::Json, treadle::Model, treadle::speak, treadle::split;
  try {
    const Json request = Json::parse(std::string(std::istreambuf_iterator<char>(std::cin), {}));
    const Json result =
        count < 3 ? split(request)
                  : speak(Model::load(arguments[1], {.device = arguments[2], .threads = 1}), request);
    std::cout << result.dump();
    return 0;
  } catch (...) {
    std::cerr << treadle::current_error().what() << "\n";
    return 1;
  }
}
