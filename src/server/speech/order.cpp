#include "server/speech/order.h"

#include <algorithm>
#include <limits>

#include "core/error.h"
#include "server/media/attachments.h"
#include "server/request.h"
#include "text/speech_text.h"

namespace treadle {
namespace {

constexpr int kLargestInt = std::numeric_limits<int>::max();
constexpr int kOpenAiPcmRate = 24'000;
/// About twenty minutes of sound, all of which has to be held.
constexpr size_t kMostBytesOfWholeText = 16'384;

/// OpenAI's clients must name a voice, even if they want none or bring their own.
constexpr std::string_view kStockVoices[] = {"",      "default", "alloy", "ash",     "ballad",
                                             "cedar", "coral",   "echo",  "fable",   "marin",
                                             "nova",  "onyx",    "sage",  "shimmer", "verse"};

/// Of OpenAI, Fish Audio, SGLang and mlx-vlm.
constexpr Unsupported kUnsupported[] = {{"speed", "1"},
                                        {"instructions", R"("")"},
                                        {"repetition_penalty", "1"},
                                        {"min_p", "0"},
                                        {"previous_takes", "[]"},
                                        {"instruct", R"("")"},
                                        {"gender"},
                                        {"pitch", "1"},
                                        {"lang_code"},
                                        {"max_tokens"},
                                        {"streaming_interval"}};

std::vector<Field> one_or_several(const Field& field) {
  return !field || field.json().is_array() ? field.items() : std::vector{field};
}

std::string read_text(const Field& field) {
  std::string text = *field.required().string();
  try {
    check_speech_text(text, field.name());
  } catch (const Error& error) {
    throw ApiError(400, error.what(), field.name());
  }
  return text;
}

/// From a list for each codebook to [frame][code].
std::vector<int32_t> read_codes(const Field& field, size_t frame_codes) {
  const std::vector<Field> books = field.items();
  if (books.size() != frame_codes)
    reject(field.name(), "must have {} lists, one for each codebook, but has {}", frame_codes, books.size());
  std::vector<int32_t> codes;
  for (size_t book = 0; book < frame_codes; ++book) {
    const Json& values = books[book].json();
    if (!values.is_array()) reject(books[book].name(), "must be an array, not {}", values.type_name());
    if (book == 0) codes.resize(values.as_array().size() * frame_codes);
    if (values.as_array().size() * frame_codes != codes.size())
      reject(books[book].name(), "must be as long as {}", books[0].name());
    for (size_t index = book; const Json& value : values.as_array()) {
      codes[index] = *Field(value, books[book].name()).required().integer(-kLargestInt, kLargestInt);
      index += frame_codes;
    }
  }
  return codes;
}

/// Reads the references that a request brings along.
class ReferenceReader {
 public:
  explicit ReferenceReader(const Call& call)
      : body_(call.body()), attachments_(call), frame_codes_(call.model->info().frame_codes) {}

  std::vector<Voice> from_flat_fields() {
    const Field codes = body_["ref_audio_codes"];
    const std::vector<Field> clips = codes ? std::vector{codes} : one_or_several(body_["ref_audio"]);
    const std::vector<Field> transcripts = one_or_several(body_["ref_text"]);
    if (transcripts.size() < clips.size())
      reject("ref_text", "must give the transcript of each clip, which is what it says");
    if (transcripts.size() > clips.size()) reject("ref_audio", "must give a clip for each ref_text");
    std::vector<Voice> voices;
    voices.reserve(clips.size());
    for (const Field& clip : clips) voices.push_back(read(transcripts[voices.size()], clip, bool{codes}));
    return voices;
  }

  std::vector<Voice> from_list() {
    if (body_["ref_text"]) reject("ref_text", "cannot go with references");
    std::vector<Voice> voices;
    for (const Field& item : body_["references"].items()) {
      std::vector clips{item["audio"], item["audio_path"], item["vq_codes"]};
      std::erase_if(clips, std::logical_not{});
      if (clips.size() != 1) reject(item.name(), "must have one of audio, audio_path and vq_codes");
      voices.push_back(read(item["text"], clips[0], bool{item["vq_codes"]}));
    }
    return voices;
  }

 private:
  Voice read(const Field& transcript, const Field& clip, bool is_codes) {
    Voice voice{read_text(transcript)};
    if (is_codes) {
      voice.codes = read_codes(clip, frame_codes_);
    } else {
      voice.audio = attachments_.read_sound(clip);
    }
    return voice;
  }

  Field body_;
  Attachments attachments_;
  size_t frame_codes_;
};

/// Empty if the request names no voice, or only a stock one that stands for none.
std::vector<Voice> read_named_voices(const Call& call, bool has_references) {
  std::vector<std::string> names;
  for (const Field& voice : one_or_several(call.body()["voice"]))
    names.push_back(*(voice.json().is_object() ? voice["id"] : voice).required().string());
  const std::string& folder = call.settings().voices_folder;
  if (names.size() == 1 && std::ranges::count(kStockVoices, names[0]) > 0 &&
      (has_references || folder.empty() || std::ranges::count(list_voices(folder), names[0]) == 0)) {
    return {};
  }
  if (names.empty()) return {};
  if (has_references) reject("voice", "cannot go with a reference; leave it out, or make it 'default'");
  if (folder.empty())
    reject("voice", "names '{}', but this server has no --voices-dir; use 'default', or ref_audio", names[0]);
  try {
    return read_voices(folder, names);
  } catch (const Error& error) {
    throw ApiError(400, error.what(), "voice");
  }
}

void add_voices(const Call& call, SpeechOrder& order) {
  for (const char* name : {"references", "ref_audio_codes", "ref_audio"}) {
    if (!call.body()[name]) continue;
    if (!order.voice_field.empty()) reject(name, "cannot go with {}", order.voice_field);
    order.voice_field = name;
  }
  std::vector<Voice>& voices = order.request.voices;
  ReferenceReader reader(call);
  voices = order.voice_field == "references" ? reader.from_list() : reader.from_flat_fields();
  if (std::vector<Voice> named = read_named_voices(call, !voices.empty()); !named.empty()) {
    voices = std::move(named);
    order.voice_field = "voice";
  }
}

SpeechOrder::Delivery read_delivery(const Field& body, AudioFormat format) {
  const std::string framing = body["stream_format"].string().value_or("audio");
  if (framing != "audio" && framing != "sse")
    reject("stream_format", "must be audio or sse, not '{}'", framing);
  // Many decoders refuse a FLAC file that does not state its length.
  const bool streams = body["stream"].boolean().value_or(framing == "sse" || format != AudioFormat::flac);
  if (framing == "audio") return streams ? SpeechOrder::Delivery::audio : SpeechOrder::Delivery::whole;
  if (!streams) reject("stream", "must be true if stream_format is sse");
  return SpeechOrder::Delivery::events;
}

}  // namespace

SpeechOrder read_speech_order(const Call& call) {
  const Field body = call.body();
  refuse_unsupported(body, kUnsupported);
  SpeechOrder order;
  const std::string format_name = body["response_format"].string().value_or("mp3");
  const std::optional<AudioFormat> format = find_audio_format(format_name);
  if (!format) reject("response_format", "must be mp3, opus, flac, wav or pcm, not '{}'", format_name);
  order.format = *format;
  order.rate = body["sample_rate"]
                   .integer(8'000, 48'000)
                   .value_or(format == AudioFormat::pcm ? kOpenAiPcmRate : call.model->info().speech_rate);
  order.delivery = read_delivery(body, order.format);

  SpeechRequest& request = order.request;
  request.text = read_text(body["input"]);
  if (order.delivery == SpeechOrder::Delivery::whole && request.text.size() > kMostBytesOfWholeText)
    reject("input", "has over {} bytes, and so needs stream to be true", kMostBytesOfWholeText);
  request.temperature = body["temperature"].number().value_or(request.temperature);
  request.top_k = std::max(0, body["top_k"].integer(-1, kLargestInt).value_or(request.top_k));
  request.top_p = body["top_p"].number().value_or(request.top_p);
  request.seed = read_seed(body["seed"]);
  request.max_frames = body["max_new_tokens"].integer(1, kLargestInt).value_or(request.max_frames);
  request.use_cache = body["cache_prompt"].boolean().value_or(true);
  request.adapter = call.adapter;
  request.tenant = call.tenant();
  add_voices(call, order);
  return order;
}

}  // namespace treadle
