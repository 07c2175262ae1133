// Runs src/media on standard input for tests/oracle/test_media.py. It prints a line of JSON, and then the
// bytes of the result.

#include <chrono>
#include <iostream>

#include "core/error.h"
#include "core/file.h"
#include "media/audio.h"
#include "media/audio_writer.h"
#include "media/image.h"
#include "media/spectrogram.h"

namespace treadle {
namespace {

template <typename Bytes>
void print(const Json& facts, const Bytes& data) {
  std::cout << facts.dump() << '\n';
  std::cout.write(reinterpret_cast<const char*>(data.data()),
                  static_cast<std::streamsize>(std::span(data).size_bytes()));
}

int number(const Json& value) {
  return static_cast<int>(value.as_integer());
}

std::vector<float> floats_in(std::string_view bytes) {
  std::vector<float> values(bytes.size() / sizeof(float));
  bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(float));
  return values;
}

void run_image(const Json& order, std::string_view input) {
  const ImageSize stated = image_size(input);
  Image image = decode_image(input);
  const auto start = std::chrono::steady_clock::now();
  if (!order["filter"].is_null()) {
    image =
        resize(image, number(order["width"]), number(order["height"]), ResizeFilter{number(order["filter"])});
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  print(Json::object({{"size", Json::array({image.width, image.height})},
                      {"stated", Json::array({stated.width, stated.height})},
                      {"resize_seconds", elapsed.count()}}),
        image.pixels);
}

void run_audio(const Json& order, std::string_view input) {
  const Audio audio = decode_audio(input, {}, order["rate"].is_null() ? 0 : number(order["rate"]));
  print(Json::object({{"rate", audio.rate}, {"stated", audio_seconds(input)}}), audio.samples);
}

void run_encode(const Json& order, std::string_view input) {
  const AudioFormat format = find_audio_format(order["format"].as_string()).value();
  print({}, encode_audio(floats_in(input), number(order["rate"]), format));
}

void run_mel(const Json& order, std::string_view input) {
  MelSettings settings{.frame_length = number(order["frame_length"]),
                       .fft_length = number(order["fft_length"]),
                       .min_frequency = order["min_frequency"].as_number(),
                       .max_frequency = order["max_frequency"].as_number(),
                       .preemphasis = order["preemphasis"].as_number(),
                       .htk_preemphasis = order["preemphasis_htk_flavor"].as_bool(),
                       .input_scale = order["input_scale_factor"].as_number()};
  for (const Json& value : order["mean"].as_array())
    settings.mean.push_back(static_cast<float>(value.as_number()));
  for (const Json& value : order["stddev"].as_array())
    settings.stddev.push_back(static_cast<float>(value.as_number()));
  print({}, LogMel(settings)(floats_in(input)));
}

void run(std::string_view job, const Json& order, std::string_view input) {
  if (job == "image") return run_image(order, input);
  if (job == "audio") return run_audio(order, input);
  if (job == "encode") return run_encode(order, input);
  if (job == "mel") return run_mel(order, input);
  fail("unknown job {}", job);
}

}  // namespace
}  // namespace treadle

int main(int count, char** arguments) try {
  if (count != 3) treadle::fail("usage: media_driver image|audio|encode|mel JSON");
  treadle::run(arguments[1], treadle::Json::parse(arguments[2]), treadle::read_file("/dev/stdin"));
} catch (const treadle::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
