#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/rewrite.h"
#include "core/error.h"
#include "core/system.h"

namespace treadle {

int run_fuse(Arguments arguments) {
  std::string source = "mlx_model";
  std::string adapter = "adapters";
  std::string target = "fused_model";
  Conversion conversion{.threads = usable_cores()};
  Flags flags("fuse",
              "Folds a LoRA adapter into its model, and writes a folder that Treadle and mlx-lm load.",
              "  treadle fuse --model ./my-model --adapter-path ./adapters --save-path ./tuned\n");
  flags.section("Flags");
  flags.add("--model NAME", source, "A folder or a Hugging Face id (default: mlx_model)");
  flags.add("--adapter-path FOLDER", adapter, "From mlx-lm or PEFT (default: adapters)");
  flags.add("--save-path FOLDER", target, "The new folder (default: fused_model)");
  flags.add("--dequantize", conversion.dequantize, "Write floats instead of quantising again");
  flags.add_count("--threads N", conversion.threads, 1, "Default: one for each usable core");
  add_trust_remote_code(flags);
  if (!flags.parse(arguments)) return 0;

  const auto checkpoint = open_to_rewrite(source, target, "--save-path");
  checkpoint->adapters().emplace_back(adapter, checkpoint->config());
  rewrite(*checkpoint, conversion, target);
  return 0;
}

}  // namespace treadle
