#include "api/drafting.h"

#include <algorithm>

#include "checkpoint/hub.h"
#include "checkpoint/module_name.h"
#include "checkpoint/processor_config.h"
#include "core/error.h"
#include "core/log.h"
#include "text/tokenizer.h"

namespace treadle {
namespace {

constexpr std::string_view kKinds[] = {"", "mtp", "dflash", "eagle3", "model", "ngram"};
constexpr int kFloatBits = 16;

/// Tables are padded differently, and one model of a family may know a few more control tokens than another.
void compare_tokenizers(const std::string& draft_folder, const std::string& target_folder) {
  const Tokenizer draft = Tokenizer::load(draft_folder);
  const Tokenizer target = Tokenizer::load(target_folder);
  for (int32_t token = 0; token < std::min(draft.size(), target.size()); ++token) {
    if (draft.bytes_of(token) != target.bytes_of(token) &&
        !(draft.is_special(token) && target.is_special(token)))
      throw Misfit(fmt::format("its vocabulary differs from the model's, first at token {}", token));
  }
  constexpr int kMostExtraTokens = 32;
  if (std::abs(draft.size() - target.size()) > kMostExtraTokens)
    throw Misfit(
        fmt::format("its vocabulary has {} tokens, but the model's has {}", draft.size(), target.size()));
}

}  // namespace

void check_draft_options(const LoadOptions& options) {
  const std::string& kind = options.draft_kind;
  const bool named = !options.draft_model.empty();
  if (std::ranges::count(kKinds, kind) == 0)
    fail("--draft-kind must be mtp, dflash, eagle3, model or ngram, not '{}'", kind);
  if (kind == "ngram" && named) fail("--draft-kind ngram needs no weights; leave out --draft-model");
  if (options.draft_tokens < 0 || options.draft_tokens >= kMaxReplaySpanRows)
    fail("--num-draft-tokens must be from 1 to {}, but is {}", kMaxReplaySpanRows - 1, options.draft_tokens);
  if (options.draft_tokens > 0 && kind.empty() && !named)
    fail("--num-draft-tokens and --draft-block-size have no effect without --draft-model or --draft-kind");
  const int bits = options.draft_quantize_bits;
  if (bits == 0) return;
  if (kind == "ngram" || (kind.empty() && !named))
    fail("--draft-q-bits has no effect without a drafter that has weights");
  if (bits != kFloatBits && (bits < 2 || bits > 8 || bits == 7))
    fail("--draft-q-bits must be 2, 3, 4, 5, 6, 8 or 16, not {}", bits);
}

void Drafting::plan(LoadedNetwork& model, Backend& planner, ModelInfo& info) {
  const std::string& kind = options_.draft_kind;
  const std::string& name = options_.draft_model;
  if (kind.empty() && name.empty()) return;
  if (std::ranges::count(info.generation_modes, "ar") == 0) {
    fail("{} cannot be used with {}, a diffusion model, which resolves many tokens at once",
         name.empty() ? "--draft-kind" : "--draft-model", info.name);
  }
  if (kind == "ngram") {
    info.draft_kind = kind;
    return;
  }
  const bool random = target_.folder.empty();
  if (name.empty() && kind != (random ? "dflash" : "mtp"))
    fail("--draft-kind {} needs a --draft-model", kind);
  const std::string folder =
      name.empty() ? target_.folder : resolve_model(name, [&](const DownloadProgress& progress) {
        if (options_.on_download) options_.on_download(progress.file, progress.done, progress.total);
      });
  const size_t before = planner.allocated_bytes();
  try {
    open(folder);
    attach(model, planner);
  } catch (const Misfit& misfit) {
    warn("{} runs without the drafter {}: {}", info.name, name.empty() ? "of its own" : name, misfit.what());
    drafter_.reset();
    model_.reset();
    return;
  }
  info.draft_kind = drafter_ ? drafter_->kind() : "model";
  info.draft_folder = folder;
  info.draft_weight_bytes = planner.allocated_bytes() - before;
  if (!kind.empty() && kind != info.draft_kind)
    warn("{} is a drafter of the kind {}, and is used as such despite --draft-kind {}", name, info.draft_kind,
         kind);
  if (const Checkpoint* checkpoint = drafter_ ? drafter_->checkpoint() : model_.get())
    report_oddities(*checkpoint);
}

void Drafting::attach(LoadedNetwork& model, Backend& backend) const {
  if (drafter_) drafter_->attach(model, target_.config, backend);
  if (model_)
    model.draft_model = std::make_unique<LoadedNetwork>(model_->config(), *model_, backend, target_.cache);
}

std::optional<Quantisation> Drafting::quantisation() const {
  const int bits = options_.draft_quantize_bits;
  if (bits == 0) return target_.quantisation;
  return bits == kFloatBits ? std::nullopt : std::optional(Quantisation{.bits = bits});
}

void Drafting::open(const std::string& folder) {
  if (folder.empty()) {
    drafter_ = DrafterSource::random(target_.config, quantisation());
    return;
  }
  const std::string& kind = options_.draft_kind;
  drafter_ =
      DrafterSource::open(folder, target_.config, kind.empty() ? std::nullopt : std::optional(kind == "mtp"));
  if (!drafter_ && kind == "mtp" && (options_.draft_model.empty() || folder == target_.folder))
    throw Misfit(
        "it has no MTP head; conversions drop those mtp.* tensors, so name the original with --draft-model");
  if (!drafter_) open_model(folder);
  if (const auto wanted = quantisation())
    (drafter_ ? drafter_->checkpoint() : model_.get())->quantise(*wanted);
}

void Drafting::open_model(const std::string& folder) {
  model_ = open_checkpoint(folder);
  if (!target_.folder.empty()) compare_tokenizers(folder, target_.folder);
  // It reads only tokens, so its encoders stay behind.
  model_->rename([](const std::string& name) { return is_tower(name) ? "" : name; });
  model_->set_config(ProcessorConfig::detach(model_->config()));
  if (options_.context_size > 0)
    model_->set_config(model_->config().with("treadle_context_size", options_.context_size));
}

void Drafting::report_oddities(const Checkpoint& checkpoint) const {
  checkpoint.report_unused();
  const auto is_packed = [](const auto& matrix) { return is_mlx_packed(matrix.second.format); };
  if (options_.draft_quantize_bits != 0 && std::ranges::any_of(checkpoint.used_matrices(), is_packed))
    warn("--draft-q-bits leaves alone what is quantised already in {}", checkpoint.folder());
}

}  // namespace treadle
