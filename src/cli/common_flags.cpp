#include "cli/common_flags.h"

#include <algorithm>

#include "api/drafting.h"
#include "api/output_formats.h"
#include "cli/terminal.h"
#include "core/diffusion_tunables.h"
#include "core/error.h"
#include "core/file.h"
#include "core/log.h"
#include "engine/sampler.h"
#include "text/chat_survey.h"

namespace treadle {
namespace {

constexpr std::string_view kChatMl =
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor "
    "%}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

void parse_logit_bias(std::string_view text, std::map<int32_t, float>& biases) {
  const Json object = Json::parse(text);
  for (const auto& [key, bias] : object.as_object()) {
    int token = 0;
    parse_value(key, token);
    biases[token] = static_cast<float>(bias.as_number());
  }
}

void add_diffusion_flags(Flags& flags, Diffusion& settings) {
  flags.section("Diffusion models (defaults come from the checkpoint)");
  for_each_tunable([&]<typename T>(const Tunable& tunable, std::optional<T> Diffusion::*member) {
    std::string flag = fmt::format("--{}", tunable.name);
    std::ranges::replace(flag, '_', '-');
    if (std::is_same_v<T, std::string>) flag += " NAME";
    if (std::is_same_v<T, int>) flag += " N";
    if (std::is_same_v<T, float>) flag += " P";
    flags.add(flag, settings.*member, tunable.help);
  });
}

}  // namespace

LoadFlags::LoadFlags(Flags& flags) : flags_(flags) {
  flags.section("Loading");
  flags.add("--device NAME", options_.device, "auto (default), cpu, cuda or reference");
  flags.add_count("--threads N", options_.threads, 1, "CPU threads (default: one for each usable core)");
  flags.add("--kernels SET", options_.kernels, "A kernel set below the best; 'treadle info' lists them");
  flags.add("--deterministic", options_.deterministic, "On CUDA, make each reply independent of the others");
  flags.add_action(
      "--quantize, -q", [](std::string_view) {}, "Quantise float weights while loading");
  add_quantisation_flags(flags, options_.quantize_mode, options_.quantize_bits, options_.quantize_group_size);
  flags.add_count("--context-size N", options_.context_size, 2,
                  "Most tokens of prompt and reply (default: the model's)");
  flags.add_count("--prefill-step-size N", options_.prefill_step_size, 1,
                  "Most rows in a step (default: 512; 2048 on CUDA)");
  flags.add_count("--max-num-seqs N", options_.max_sequences, 1,
                  "Requests that run at once (default: 64; 256 on CUDA)");
  const auto set_memory_limit = [this](std::string_view text) {
    options_.memory_limit = parse_bytes(text);
    if (options_.memory_limit == 0) fail("must be above zero");
  };
  flags.add_action("--memory-limit SIZE", set_memory_limit,
                   "For weights, scratch and cache (default: nearly all that is free)");
  flags.add_action(
      "--cache-limit SIZE", [this](std::string_view text) { options_.cache_limit = parse_bytes(text); },
      "For cache that is kept only for reuse; 0 keeps none");
  add_trust_remote_code(flags);
  flags.add("--kv-bits N", options_.kv_bits, "Quantise keys and values; 8 costs almost nothing");
  flags.add("--kv-quant-scheme NAME", options_.kv_quant_scheme,
            "uniform (default), or turboquant, which has half bits such as 3.5");
  flags.add_count("--kv-group-size N", options_.kv_group_size, 1, "16, 32, 64 (default) or 128");
  flags.add_count("--quantized-kv-start N", options_.quantized_kv_start, 0,
                  "The first N tokens keep 16 bits (default: 0)");
}

void LoadFlags::add_media_limits() {
  MediaLimits& limits = options_.media_limits;
  flags_.add_count("--max-media-items N", limits.items, 0, "Images and clips in a request (default: 100)");
  flags_.add_action(
      "--max-media-bytes SIZE", [&limits](std::string_view text) { limits.bytes = parse_bytes(text); },
      "Of each one's file (default: 32MiB)");
  const auto above_zero = [](auto value, auto& target) {
    return [value, &target](std::string_view text) mutable {
      parse_value(text, value);
      if (value <= 0) fail("must be above zero");
      target = value;
    };
  };
  flags_.add_action("--max-image-pixels N", above_zero(0, limits.pixels),
                    "Before resizing (default: 67108864)");
  flags_.add_action("--max-audio-seconds N", above_zero(0.0, limits.seconds), "Of each clip (default: 600)");
}

void LoadFlags::add_disk_cache() {
  flags_.add("--cache-dir FOLDER", options_.cache_dir, "Keep cached prefixes on disk too, across restarts");
  const auto set_limit = [this](std::string_view text) {
    options_.cache_dir_limit = parse_bytes(text);
    if (options_.cache_dir_limit == 0) fail("must be above zero");
  };
  flags_.add_action("--cache-dir-limit SIZE", set_limit,
                    "Default: a quarter of the free space, at most 20GB");
}

void LoadFlags::add_rolling_window() {
  flags_.add_count("--max-kv-size N", options_.rolling_kv_size, 5,
                   "Keep only the first 4 tokens and the latest, N in all");
}

void LoadFlags::add_draft_flags() {
  const auto set_length = [this](int anchor) {
    return [this, anchor](std::string_view text) {
      int rows = 0;
      parse_value(text, rows);
      if (rows <= anchor || rows - anchor >= kMaxReplaySpanRows)
        fail("must be from {} to {}, not {}", 1 + anchor, kMaxReplaySpanRows - 1 + anchor, rows);
      options_.draft_tokens = rows - anchor;
    };
  };
  const auto set_model = [this](std::string_view name) {
    if (name.empty()) fail("the name is empty");
    options_.draft_model = name;
  };
  flags_.section("Speculative decoding");
  flags_.add_action("--draft-model NAME", set_model,
                    "A drafter, or a smaller model with the same vocabulary");
  flags_.add("--draft-kind KIND", options_.draft_kind,
             "mtp, dflash, eagle3, model (default: detected), or ngram, which needs no weights");
  flags_.add_action("--num-draft-tokens N", set_length(0), "Drafts in a round (default: as many as pay)");
  flags_.add_action("--draft-block-size N", set_length(1), "The same as --num-draft-tokens N-1");
  flags_.add_count("--draft-q-bits N", options_.draft_quantize_bits, 1,
                   "Quantise a float drafter; 16 leaves it (default: as -q says)");
}

void LoadFlags::add_template_flags() {
  const auto set_template = [this](std::string_view text) {
    const bool is_jinja =
        text.find("{{") != std::string_view::npos || text.find("{%") != std::string_view::npos;
    options_.chat_template = is_jinja ? std::string(text) : read_text_file(std::string(text));
    if (options_.chat_template.empty()) fail("the template is empty");
  };
  flags_.add_action("--chat-template TEXT|FILE", set_template,
                    "A Jinja template to use instead of the model's");
  flags_.add_action(
      "--use-default-chat-template", [](std::string_view) {}, "Use ChatML if the model has no template");
  flags_.add("--tool-parser-type NAME", options_.tool_parser_type,
             "The format of tool calls (default: the one that the template shows)");
}

void LoadFlags::add_adapter_flag(Request* request) {
  const auto set_adapter = [this, request](std::string_view folder) {
    if (folder.empty()) fail("the folder is empty");
    if (!options_.adapters.empty()) fail("only 'treadle serve' takes several adapters");
    options_.adapters.push_back({std::string(folder), std::string(folder)});
    if (request != nullptr) request->adapter = folder;
  };
  flags_.add_action("--adapter-path FOLDER", set_adapter, "A LoRA adapter from mlx-lm or PEFT");
}

LoadOptions LoadFlags::options() const {
  for (const char* flag : {"--q-mode", "--q-bits", "--q-group-size"}) flags_.require_with(flag, "--quantize");
  flags_.forbid_with("--chat-template", "--use-default-chat-template");
  if (flags_.given("--kv-bits") && options_.kv_bits <= 0) fail("--kv-bits must be above zero");
  flags_.forbid_with("--num-draft-tokens", "--draft-block-size");
  check_draft_options(options_);
  LoadOptions options = options_;
  if (flags_.given("--quantize") && options.quantize_mode.empty()) options.quantize_mode = "affine";
  if (flags_.given("--use-default-chat-template")) options.fallback_chat_template = kChatMl;
  options.on_download = show_downloads();
  return options;
}

Model LoadFlags::load(const std::string& name) const {
  return Model::load(name, options());
}

void add_quantisation_flags(Flags& flags, std::string& mode, int& bits, int& group_size) {
  flags.add("--q-mode MODE", mode, "affine (default), mxfp4, nvfp4 or mxfp8");
  flags.add_count("--q-bits N", bits, 1, "For affine: 2, 3, 4 (default), 5, 6 or 8");
  flags.add_count("--q-group-size N", group_size, 1, "For affine: 32, 64 (default) or 128");
}

LoadOptions keeping_all_cache(LoadOptions options) {
  if (!options.cache_limit) options.cache_limit = SIZE_MAX;
  return options;
}

void add_sampling_flags(Flags& flags, Sampling& sampling) {
  flags.section("Sampling (defaults come from the model's generation_config.json)");
  flags.add("--temp, --temperature T", sampling.temperature, "0 always takes the likeliest token");
  flags.add("--top-k N", sampling.top_k, "Keep the N likeliest tokens; 0 is off");
  flags.add("--top-p P", sampling.top_p, "Keep the likeliest tokens that make up this share");
  flags.add("--min-p P", sampling.min_p, "Keep tokens at least this likely, relative to the likeliest");
  flags.add("--min-tokens-to-keep N", sampling.min_tokens_to_keep,
            "The fewest tokens that min-p leaves (default: 1)");
  flags.add("--xtc-probability P", sampling.xtc_probability, "The chance of excluding the top choices");
  flags.add("--xtc-threshold P", sampling.xtc_threshold, "What counts as a top choice (default: 0.1)");
  flags.add("--repetition-penalty X", sampling.repetition_penalty,
            "Weakens tokens that have appeared; 1 is off");
  flags.add("--presence-penalty X", sampling.presence_penalty, "Subtracted from tokens that have appeared");
  flags.add("--frequency-penalty X", sampling.frequency_penalty, "Subtracted for each appearance");
  flags.add("--repetition-context-size N", sampling.repetition_context_size,
            "Look at the last N tokens, not the reply; 0 is all");
  flags.add("--presence-context-size N", sampling.presence_context_size, "Likewise");
  flags.add("--frequency-context-size N", sampling.frequency_context_size, "Likewise");
  flags.add_action(
      "--logit-bias JSON",
      [&sampling](std::string_view text) { parse_logit_bias(text, sampling.logit_bias); },
      R"(Added to logits, by token id: {"42": -5})");
  flags.add("--seed N", sampling.seed, "Makes sampling repeatable");
  add_diffusion_flags(flags, sampling.diffusion);
}

void add_reasoning_flags(Flags& flags, Reasoning& reasoning) {
  flags.section("Reasoning (defaults come from the chat template)");
  flags.add("--enable-thinking", reasoning.enabled, "Reason before answering");
  flags.add_action(
      "--disable-thinking", [&reasoning](std::string_view) { reasoning.enabled = false; }, "Answer at once");
  const auto set_effort = [&reasoning](std::string_view effort) {
    effort_level(effort);  // Throws if it is unknown.
    reasoning.effort = effort;
  };
  flags.add_action("--reasoning-effort LEVEL", set_effort, "none, minimal, low, medium, high, xhigh or max");
  flags.add_count("--thinking-budget N", reasoning.budget, 0,
                  "Close the reasoning after N tokens, then answer");
  flags.add("--thinking-start-token TEXT", reasoning.start_token, "What opens the reasoning");
  flags.add("--thinking-end-token TEXT", reasoning.end_token, "What closes it");
}

std::string parse_template_variables(std::string_view text) {
  const Json variables = Json::parse(text);
  if (!variables.is_object()) fail("expected a JSON object, not {}", variables.type_name());
  return std::string(text);
}

void add_template_variables(Flags& flags, std::string& variables) {
  flags.add_action(
      "--chat-template-config JSON",
      [&variables](std::string_view text) { variables = parse_template_variables(text); },
      "Variables for the chat template");
}

void check_before_loading(const Request& request) {
  if (request.max_tokens == 0) fail("max_tokens must not be 0; use -1 for no limit");
  check_sampling(request.sampling, INT32_MAX);
  if (request.format == OutputFormat{}) return;
  GrammarBuilder builder;
  builder.build(add_format(builder, request.format), name_of(request.format));
}

void add_text_flag(Flags& flags, std::string_view declaration, std::optional<std::string>& target,
                   std::string_view help) {
  flags.add_action(
      declaration, [&target](std::string_view text) { target = decode_text(text, "the value"); }, help);
}

std::string describe_drafts(const Usage& usage) {
  return fmt::format("{} of {} accepted, in {} rounds", usage.accepted_drafts, usage.drafted_tokens,
                     usage.draft_rounds);
}

void warn_if_context_ran_out(const Request& request, const Reply& reply) {
  if (reply.finish != Finish::length || reply.usage.generated_tokens == request.max_tokens) return;
  warn("the reply ends because the context is full, at {} tokens",
       reply.usage.prompt_tokens + reply.usage.generated_tokens);
}

void add_trust_remote_code(Flags& flags) {
  flags.add_action(
      "--trust-remote-code",
      [](std::string_view) { warn("--trust-remote-code has no effect: no code from a model is ever run"); },
      "Accepted for mlx-lm's sake; no code from a model is ever run");
}

decltype(LoadOptions::on_download) show_downloads() {
  return [bar = std::make_shared<ProgressBar>(ProgressBar::Unit::bytes)](std::string_view file, uint64_t done,
                                                                         uint64_t total) {
    bar->update(fmt::format("Downloading {}", file), done, total);
  };
}

}  // namespace treadle
