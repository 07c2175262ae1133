#include <algorithm>

#include "backend/devices.h"
#include "backend/planning_backend.h"
#include "checkpoint/hub.h"
#include "checkpoint/mlx_writer.h"
#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/log.h"
#include "core/system.h"
#include "models/registry.h"

namespace treadle {
namespace {

DType parse_dtype(std::string_view name) {
  for (const DType type : {DType::f32, DType::f16, DType::bf16}) {
    if (name == name_of(type)) return type;
  }
  fail("expected float16, bfloat16 or float32, not '{}'", name);
}

void convert(const std::string& source, const std::string& target, const Conversion& conversion) {
  if (path_exists(target)) fail("{} exists already; remove it or choose another --mlx-path", target);
  const auto show = show_downloads();
  const auto checkpoint = open_checkpoint(
      resolve_model(source, [&](const DownloadProgress& file) { show(file.file, file.done, file.total); }));
  // Building the model checks every tensor, and tells which of them are matrices.
  const auto backend = open_backend("reference", {.threads = 1});
  PlanningBackend planner(*backend);
  const LoadedNetwork plan(checkpoint->config(), *checkpoint, planner);
  checkpoint->report_unused();
  if (conversion.quantisation) checkpoint->report_unquantised(*conversion.quantisation);

  const auto is_packed = [](const auto& tensor) { return tensor.first.ends_with(".scales"); };
  if (conversion.dequantize && std::ranges::none_of(checkpoint->tensors(), is_packed))
    warn("{} is not quantised, so -d has nothing to do", source);

  const InterruptCatcher interrupt(true);
  ProgressBar bar(ProgressBar::Unit::bytes);
  const ConversionResult result =
      write_mlx_folder(*checkpoint, conversion, target, [&](size_t done, size_t total) {
        if (interrupt.caught()) fail(ErrorKind::unavailable, "interrupted; {} was not written", target);
        bar.update("Converting", done, total);
      });
  print(fmt::format("Wrote {}: {}, {:.3f} bits per weight\n", target, format_bytes(result.bytes),
                    8.0 * static_cast<double>(result.bytes) / static_cast<double>(result.parameters)));
}

}  // namespace

int run_convert(Arguments arguments) {
  std::string source;
  std::string target = "mlx_model";
  Conversion conversion{.threads = usable_cores()};
  Quantisation quantisation;
  bool quantize = false;
  Flags flags("convert",
              "Writes a checkpoint as a folder that Treadle and mlx-lm load: cast, quantised or dequantised.",
              "  treadle convert --hf-path HuggingFaceTB/SmolLM2-135M-Instruct -q --mlx-path smol-4bit\n");
  flags.section("Flags");
  flags.add("--hf-path, --model NAME", source, "A folder or a Hugging Face id");
  flags.add("--mlx-path FOLDER", target, "The new folder (default: mlx_model)");
  flags.add("--quantize, -q", quantize, "Quantise the matrices");
  flags.add("--q-bits N", quantisation.bits, "2, 3, 4 (default), 5, 6 or 8");
  flags.add("--q-group-size N", quantisation.group_size, "32, 64 (default) or 128");
  const auto check_mode = [](std::string_view mode) {
    if (mode != "affine") fail("only affine can be written, not '{}'", mode);
  };
  flags.add_action("--q-mode MODE", check_mode, "affine");
  flags.add("--dequantize, -d", conversion.dequantize, "Turn quantised matrices back into floats");
  flags.add_action(
      "--dtype TYPE", [&](std::string_view name) { conversion.dtype = parse_dtype(name); },
      "float16, bfloat16 or float32 (default: the config's)");
  flags.add_count("--threads N", conversion.threads, 1, "Default: one for each usable core");
  add_trust_remote_code(flags);
  if (!flags.parse(arguments)) return 0;

  if (source.empty()) fail("give the model to convert with --hf-path");
  flags.forbid_with("--quantize", "--dequantize");
  for (const char* flag : {"--q-bits", "--q-group-size", "--q-mode"}) flags.require_with(flag, "--quantize");
  if (quantize) {
    WeightFormat::affine(DType::f32, quantisation.bits, quantisation.group_size);
    conversion.quantisation = quantisation;
  }
  convert(source, target, conversion);
  return 0;
}

}  // namespace treadle
