#include "api/denoising.h"

#include "checkpoint/draft_adapter.h"
#include "core/error.h"
#include "core/file.h"
#include "core/log.h"

namespace treadle {
namespace {

/// All of these need the tokens before a token to be known when it is drawn.
void refuse_what_needs_an_order(const Request& request, const Model::State& model) {
  const std::string_view way_out =
      model.info.generation_modes.size() > 1 ? "; set generation_mode to ar" : "";
  const auto refuse_if = [&](bool is_asked, std::string_view name) {
    if (is_asked)
      fail("{} cannot be used with diffusion, which resolves many tokens at once{}", name, way_out);
  };
  const Sampling& sampling = request.sampling;
  const float repetition = sampling.repetition_penalty.value_or(1);
  refuse_if(repetition != 0 && repetition != 1, "repetition_penalty");
  refuse_if(sampling.presence_penalty != 0, "presence_penalty");
  refuse_if(sampling.frequency_penalty != 0, "frequency_penalty");
  refuse_if(!sampling.logit_bias.empty(), "logit_bias");
  refuse_if(request.top_logprobs >= 0, "logprobs");
  refuse_if(request.score_prompt, "scoring a prompt");
  if (request.format != OutputFormat{}) refuse_if(true, name_of(request.format));
  refuse_if(model.network->drafter || model.network->draft_model, "--draft-model");
  refuse_if(model.settings.drafts.look_up, "prompt lookup");

  const auto* chat = std::get_if<Chat>(&request.prompt);
  if (chat == nullptr) return;
  const ToolChoice::Mode choice = chat->tool_choice.mode;
  refuse_if(chat->reasoning.budget >= 0, "thinking_budget");
  refuse_if(choice == ToolChoice::Mode::required || choice == ToolChoice::Mode::named,
            "tool_choice that forces a call");
}

}  // namespace

std::optional<DenoisingPlan> plan_denoising(const Request& request, const Model::State& model) {
  std::optional<DenoisingPlan> plan = plan_denoising(request.sampling.diffusion, *model.network->network);
  if (plan) {
    refuse_what_needs_an_order(request, model);
  } else if (request.report_blocks) {
    fail("there are no blocks to show, as {} draws its tokens one by one here", model.info.name);
  }
  return plan;
}

std::optional<Adapter> open_draft_adapter(const std::string& folder, const Config& config) {
  const std::string path = fmt::format("{}/{}", folder, kDraftAdapterFolder);
  if (folder.empty() || !path_exists(path)) return std::nullopt;
  try {
    return Adapter(path, config);
  } catch (const Error& error) {
    warn("the model drafts without its adapter, which only costs speed: {}", error.what());
    return std::nullopt;
  }
}

}  // namespace treadle
