#include <fmt/format.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/system.h"
#include "treadle/device.h"

namespace treadle {
namespace {

void print_row(std::string_view label, std::string_view value) {
  print(fmt::format("{:<20}{}\n", label, value));
}

void print_device(const DeviceInfo& device, std::string_view label) {
  if (!device.obstacle.empty()) return print_row(label, "not available: " + device.obstacle);
  print_row(label, device.description);
  print_row("  Kernel sets:", fmt::to_string(fmt::join(device.kernel_sets, ", ")));
  print_row("  Free memory:",
            fmt::format("{} of {}", format_bytes(device.free_bytes), format_bytes(device.total_bytes)));
}

void print_devices() {
  print_device(device_info("cpu"), "CPU:");
  print_device(device_info("cuda"), "CUDA:");
}

void print_model(const ModelInfo& info) {
  const double bits = 8.0 * static_cast<double>(info.weight_bytes) / static_cast<double>(info.parameters);
  print_row("Model:", info.name);
  if (info.folder != info.name) print_row("Folder:", info.folder);
  print_row("Family:", info.family);
  print_row("Shape:",
            fmt::format("{} layers, width {}, vocabulary {}", info.layers, info.width, info.vocabulary));
  print_row("Parameters:", fmt::format("{:.1f} million, at {:.1f} bits each",
                                       static_cast<double>(info.parameters) / 1e6, bits));
  print_row("Takes:",
            fmt::format("text{}{}", info.takes_images ? ", images" : "", info.takes_audio ? ", audio" : ""));
  print_row("Context:", fmt::format("{} tokens", info.context_size));
  const char* verdict = info.chat_template.empty() ? "broken; 'treadle chat' says where" : "yes";
  print_row("Chat template:", info.has_chat_template ? verdict : "none");
  print_row("End tokens:", fmt::to_string(fmt::join(info.end_tokens, ", ")));
  if (std::ranges::count(info.generation_modes, "diffusion") > 0)
    print_row("Generation modes:", fmt::to_string(fmt::join(info.generation_modes, ", ")));
  if (info.speech_rate > 0)
    print_row("Speech:", fmt::format("{} Hz, in frames of {} samples and {} codes", info.speech_rate,
                                     info.frame_samples, info.frame_codes));
  print_row("Device:", fmt::format("{} ({})", info.device, info.device_description));
  print_row("Memory needed:", format_bytes(info.weight_bytes + info.scratch_bytes + info.context_bytes) +
                                  " with one full context");
  print_row("  Weights:", format_bytes(info.weight_bytes));
  print_row("  Scratch:", "at most " + format_bytes(info.scratch_bytes));
  print_row("  Cache:", fmt::format("{} for a full context, {} a token", format_bytes(info.context_bytes),
                                    format_bytes(info.cache_bytes_per_token)));
}

}  // namespace

int run_info(Arguments arguments) {
  std::string model;
  Flags flags("info",
              "Shows the devices, or checks a model and shows its shape and the memory that it needs.",
              "  treadle info\n  treadle info --model ./my-model -q --context-size 8192\n");
  flags.section("Model");
  flags.add("--model NAME", model, "A folder or a Hugging Face id");
  const LoadFlags load(flags);
  if (!flags.parse(arguments)) return 0;
  if (!arguments.empty() && !flags.given("--model")) fail("{} has no effect without --model", arguments[0]);
  flags.given("--model") ? print_model(Model::inspect(model, load.options())) : print_devices();
  return 0;
}

}  // namespace treadle
