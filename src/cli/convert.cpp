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

/// One of mlx-lm's recipes that spend more bits on the matrices that matter most.
struct Mixture {
  std::string_view name;
  int low_bits;
  int high_bits;
};

Mixture parse_mixture(std::string_view name) {
  for (const Mixture mixture :
       {Mixture{"mixed_2_6", 2, 6}, {"mixed_3_4", 3, 4}, {"mixed_3_6", 3, 6}, {"mixed_4_6", 4, 6}}) {
    if (name == mixture.name) return mixture;
  }
  fail("expected mixed_2_6, mixed_3_4, mixed_3_6 or mixed_4_6, not '{}'", name);
}

/// Favours the head, and two projections in the first and last eighth of the layers and in every third
/// between.
std::map<std::string, int> favoured_modules(const Checkpoint& checkpoint, int layers, int bits) {
  std::map<std::string, int> favoured{{"lm_head", bits}};
  for (int layer = 0; layer < layers; ++layer) {
    if (layer >= layers / 8 && layer < 7 * layers / 8 && (layer - layers / 8) % 3 != 2) continue;
    for (const char* projection : {"self_attn.v_proj", "mlp.down_proj"})
      favoured[fmt::format("model.layers.{}.{}", layer, projection)] = bits;
  }
  const auto is_down_projection = [](const auto& matrix) { return matrix.first.ends_with("down_proj"); };
  if (std::ranges::none_of(checkpoint.used_matrices(), is_down_projection))
    fail("--quant-predicate: {} has no down_proj matrices to favour; use --q-bits", checkpoint.folder());
  return favoured;
}

void convert(const std::string& source, const std::string& target, Conversion conversion,
             const std::optional<Mixture>& mixture) {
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
  if (mixture)
    conversion.bits_by_module =
        favoured_modules(*checkpoint, plan.network->shape().layers, mixture->high_bits);

  const auto is_packed = [](const auto& tensor) { return tensor.first.ends_with(".scales"); };
  if (conversion.dequantize && std::ranges::none_of(checkpoint->tensors(), is_packed))
    warn("{} is not quantised, so -d has nothing to do", source);

  if (!path_exists(checkpoint->folder() + "/tokenizer.json"))
    warn("{} has no tokenizer.json; copy one into {} before using it", source, target);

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
  std::optional<Mixture> mixture;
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
  flags.add_action(
      "--quant-predicate RECIPE", [&](std::string_view name) { mixture = parse_mixture(name); },
      "Mixed bits: mixed_2_6, mixed_3_4, mixed_3_6 or mixed_4_6");
  flags.add("--dequantize, -d", conversion.dequantize, "Turn quantised matrices back into floats");
  flags.add_action(
      "--dtype TYPE", [&](std::string_view name) { conversion.dtype = parse_dtype(name); },
      "float16, bfloat16 or float32 (default: the config's)");
  flags.add_action(
      "--max-shard-size SIZE", [&](std::string_view size) { conversion.shard_bytes = parse_bytes(size); },
      "Of each weight file, unless one matrix is larger (default: 5GiB)");
  flags.add_count("--threads N", conversion.threads, 1, "Default: one for each usable core");
  add_trust_remote_code(flags);
  if (!flags.parse(arguments)) return 0;

  if (source.empty()) fail("give the model to convert with --hf-path");
  flags.forbid_with("--quantize", "--dequantize");
  for (const char* flag : {"--q-bits", "--q-group-size", "--q-mode", "--quant-predicate"})
    flags.require_with(flag, "--quantize");
  flags.forbid_with("--q-bits", "--quant-predicate");
  if (mixture) quantisation.bits = mixture->low_bits;
  if (quantize) {
    WeightFormat::affine(DType::f32, quantisation.bits, quantisation.group_size);
    conversion.quantisation = quantisation;
  }
  convert(source, target, conversion, mixture);
  return 0;
}

}  // namespace treadle
