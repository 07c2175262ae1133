#include "cli/rewrite.h"

#include <algorithm>

#include "backend/devices.h"
#include "backend/planning_backend.h"
#include "checkpoint/hub.h"
#include "cli/common_flags.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/log.h"
#include "core/system.h"
#include "models/drafters/drafter_source.h"

namespace treadle {
namespace {

void check_recipe(const Checkpoint& checkpoint, Quantisation::Recipe recipe) {
  const auto is_down_projection = [](const auto& matrix) { return matrix.first.ends_with("down_proj"); };
  if (recipe == Quantisation::Recipe::mixed &&
      std::ranges::none_of(checkpoint.used_matrices(), is_down_projection))
    fail("--quant-predicate: {} has no down_proj matrices to favour; use --q-bits", checkpoint.folder());
  const auto is_stack = [](const auto& matrix) { return matrix.second.experts > 0; };
  if (recipe == Quantisation::Recipe::moe && std::ranges::none_of(checkpoint.used_matrices(), is_stack))
    fail("--quant-predicate: {} has no routed experts; use --q-bits", checkpoint.folder());
}

void report_surprises(const Checkpoint& checkpoint, const Conversion& conversion) {
  checkpoint.report_unused();
  if (has_mtp_head(Checkpoint(checkpoint.folder())))
    warn("the mtp.* tensors are dropped; to draft with them, give the original as --draft-model");
  if (conversion.quantisation) {
    check_recipe(checkpoint, conversion.quantisation->recipe);
    return checkpoint.report_unquantised(*conversion.quantisation);
  }
  size_t packed = 0;
  size_t foreign = 0;
  for (const auto& [module, matrix] : checkpoint.used_matrices()) {
    packed += matrix.format.is_dense() ? 0 : 1;
    foreign += matrix.format.is_mlx() ? 0 : 1;
  }
  if (conversion.dequantize && packed == 0)
    warn("{} is not quantised, so --dequantize has nothing to do", checkpoint.folder());
  if (!conversion.dequantize && foreign > 0)
    warn("{} matrices are in a format that MLX lacks, and are written as floats", foreign);
}

}  // namespace

std::unique_ptr<Checkpoint> open_to_rewrite(const std::string& source, const std::string& target,
                                            std::string_view target_flag) {
  if (path_exists(target)) fail("{} exists already; remove it or choose another {}", target, target_flag);
  const auto show = show_downloads();
  return open_checkpoint(
      resolve_model(source, [&](const DownloadProgress& file) { show(file.file, file.done, file.total); }));
}

void rewrite(Checkpoint& checkpoint, const Conversion& conversion, const std::string& target) {
  // Building the model checks every tensor, and tells which of them are matrices.
  const auto backend = open_backend("reference", {.threads = 1});
  PlanningBackend planner(*backend);
  const LoadedNetwork plan(checkpoint.config(), checkpoint, planner);
  for (const Adapter& adapter : checkpoint.adapters()) {
    adapter.check_all_used();
    adapter.check_fusable();
  }
  report_surprises(checkpoint, conversion);
  if (!path_exists(checkpoint.folder() + "/tokenizer.json"))
    warn("{} has no tokenizer.json; copy one into {} before using it", checkpoint.folder(), target);

  const InterruptCatcher interrupt(true);
  ProgressBar bar(ProgressBar::Unit::bytes);
  const ConversionResult result =
      write_mlx_folder(checkpoint, conversion, target, [&](size_t done, size_t total) {
        if (interrupt.caught()) fail(ErrorKind::unavailable, "interrupted; {} was not written", target);
        bar.update("Converting", done, total);
      });
  print(fmt::format("Wrote {}: {}, {:.3f} bits per weight\n", target, format_bytes(result.bytes),
                    8.0 * static_cast<double>(result.bytes) / static_cast<double>(result.parameters)));
}

}  // namespace treadle
