#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/rewrite.h"
#include "core/error.h"
#include "core/system.h"

namespace treadle {
namespace {

DType parse_dtype(std::string_view name) {
  for (const DType type : {DType::f32, DType::f16, DType::bf16}) {
    if (name == name_of(type)) return type;
  }
  fail("expected float16, bfloat16 or float32, not '{}'", name);
}

/// The flags that go with -q. Zero or empty means that one was not given.
struct QuantiseFlags {
  std::string mode;
  int bits = 0;
  int group_size = 0;
  std::string recipe;

  Quantisation resolve(const QuantisationRules& rules = {}) const {
    const bool open = recipe.empty() && mode.empty() && bits == 0;
    return Quantisation::of(mode, bits, group_size, open ? rules.default_recipe : recipe);
  }
};

}  // namespace

int run_convert(Arguments arguments) {
  std::string source;
  std::string target = "mlx_model";
  Conversion conversion{.threads = usable_cores()};
  QuantiseFlags wanted;
  bool quantize = false;
  Flags flags("convert",
              "Writes a checkpoint as a folder that Treadle and mlx-lm load: cast, quantised or dequantised.",
              "  treadle convert --hf-path HuggingFaceTB/SmolLM2-135M-Instruct -q --mlx-path smol-4bit\n");
  flags.section("Flags");
  flags.add("--hf-path, --model NAME", source, "A folder or a Hugging Face id");
  flags.add("--mlx-path FOLDER", target, "The new folder (default: mlx_model)");
  flags.add("--quantize, -q", quantize, "Quantise the matrices");
  add_quantisation_flags(flags, wanted.mode, wanted.bits, wanted.group_size);
  flags.add("--quant-predicate RECIPE", wanted.recipe,
            "mixed_2_6, mixed_3_4, mixed_3_6, mixed_4_6 or moe_4_8");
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
  wanted.resolve();  // Nobody should wait for a download to hear of a wrong flag.
  const auto checkpoint = open_to_rewrite(source, target, "--mlx-path");
  if (quantize) conversion.quantisation = wanted.resolve(checkpoint->quantisation_rules());
  rewrite(*checkpoint, conversion, target);
  return 0;
}

}  // namespace treadle
