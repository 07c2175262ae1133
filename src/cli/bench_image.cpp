#include "api/encoder_benchmark.h"
#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/file.h"

namespace treadle {

int run_image_bench(Arguments arguments) {
  std::string name;
  std::string path;
  int trials = 3;
  bool json = false;
  Flags flags("bench",
              "Times a model's image encoder, from the resized pixels to the embeddings. Times are medians.",
              "  treadle bench --model HuggingFaceTB/SmolVLM-256M-Instruct --image photo.jpg\n");
  flags.section("Workload");
  flags.add("--model NAME", name, "A folder or a Hugging Face id");
  flags.add("--image FILE", path, "A JPEG, PNG or WebP file");
  flags.add_count("--num-trials, -n N", trials, 1, "After one warm-up (default: 3)");
  flags.add("--json", json, "Print the results as JSON");
  const LoadFlags load(flags);
  if (!flags.parse(arguments)) return 0;
  if (!flags.given("--model")) fail("--image needs a --model that takes images");

  const std::string bytes = read_file(path);
  const LoadOptions options = load.options();
  const ImageTimes times = time_image_encoder(name, options, path, bytes, trials);
  if (json) {
    print(Json::object({{"model", name},
                        {"device_description", times.device},
                        {"image_tokens", times.tokens},
                        {"prepare_seconds", times.prepare_seconds},
                        {"encode_seconds", times.encode_seconds}})
              .dump(2) +
          "\n");
    return 0;
  }
  print(fmt::format("{}: {} tokens on {}\n", path, times.tokens, times.device));
  print(fmt::format("Decode and resize: {:.1f} ms\nEncode:            {:.1f} ms\n",
                    1e3 * times.prepare_seconds, 1e3 * times.encode_seconds));
  return 0;
}

}  // namespace treadle
