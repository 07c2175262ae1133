#include "library/input.h"

#include <algorithm>
#include <cstring>

namespace treadle {
namespace {

constexpr size_t kLargestStruct = 1 << 16;

/// A struct of any release as this release has it. Fields that the caller's lacks are zero, and fields that
/// only the caller's has must be.
template <typename Struct>
Struct current(const Struct* given, std::string_view name) {
  const size_t size = required(given, name)->struct_size;
  if (size < sizeof size || size > kLargestStruct || size % alignof(Struct) != 0)
    fail("{}.struct_size is {}; set it to the size of the struct", name, size);
  const std::span bytes(reinterpret_cast<const char*>(given), size);
  const size_t known = std::min(size, sizeof(Struct));
  if (std::ranges::any_of(bytes.subspan(known), [](char byte) { return byte != 0; }))
    fail("{} sets a field that Treadle {} does not have yet", name, treadle_version());
  Struct result{};
  std::memcpy(&result, given, known);
  return result;
}

std::string text_of(const char* text) {
  return text == nullptr ? "" : text;
}

std::vector<int32_t> ids_of(treadle_ids ids, std::string_view name) {
  const std::span all = array_of(ids.data, ids.size, name);
  return {all.begin(), all.end()};
}

std::vector<std::string> texts_of(treadle_strings strings, std::string_view name) {
  std::vector<std::string> texts;
  for (const char* text : array_of(strings.data, strings.size, name))
    texts.emplace_back(required(text, fmt::format("{}[{}]", name, texts.size())));
  return texts;
}

template <typename Enum>
Enum enum_of(int32_t value, Enum last, std::string_view name) {
  if (value < 0 || value > static_cast<int32_t>(last))
    fail("{} must be from 0 to {}, but is {}", name, static_cast<int32_t>(last), value);
  return static_cast<Enum>(value);
}

/// Leaves the target's default unless a value is given.
template <typename Target, typename Given>
void take(Target& target, Given given) {
  if constexpr (std::is_scalar_v<Given>) {
    if (given != Given{}) target = given;
  } else {
    if (given.is_set) target = given.value;
  }
}

Diffusion diffusion_of(const treadle_diffusion& given) {
  Diffusion settings;
  take(settings.generation_mode, given.generation_mode);
  take(settings.diffusion_sampler, given.diffusion_sampler);
  take(settings.block_length, given.block_length);
  take(settings.max_denoising_steps, given.max_denoising_steps);
  take(settings.threshold, given.threshold);
  take(settings.min_threshold, given.min_threshold);
  take(settings.editing_threshold, given.editing_threshold);
  take(settings.num_to_transfer, given.num_to_transfer);
  take(settings.max_transfer_per_step, given.max_transfer_per_step);
  take(settings.max_post_steps, given.max_post_steps);
  take(settings.stability_steps, given.stability_steps);
  take(settings.diffusion_min_canvas_length, given.diffusion_min_canvas_length);
  take(settings.diffusion_max_canvas_length, given.diffusion_max_canvas_length);
  take(settings.diffusion_full_canvas, given.diffusion_full_canvas);
  return settings;
}

Sampling sampling_of(const treadle_request& given) {
  Sampling sampling;
  take(sampling.temperature, given.temperature);
  take(sampling.top_k, given.top_k);
  take(sampling.top_p, given.top_p);
  take(sampling.min_p, given.min_p);
  take(sampling.min_tokens_to_keep, given.min_tokens_to_keep);
  take(sampling.xtc_probability, given.xtc_probability);
  take(sampling.xtc_threshold, given.xtc_threshold);
  take(sampling.repetition_penalty, given.repetition_penalty);
  take(sampling.presence_penalty, given.presence_penalty);
  take(sampling.frequency_penalty, given.frequency_penalty);
  take(sampling.repetition_context_size, given.repetition_context_size);
  take(sampling.presence_context_size, given.presence_context_size);
  take(sampling.frequency_context_size, given.frequency_context_size);
  take(sampling.seed, given.seed);
  for (const auto [token, bias] : array_of(given.logit_bias, given.logit_bias_count, "logit_bias"))
    sampling.logit_bias[token] += bias;
  if (given.diffusion != nullptr) sampling.diffusion = diffusion_of(current(given.diffusion, "diffusion"));
  return sampling;
}

Prompt prompt_of(const treadle_request& given) {
  if ((given.text != nullptr) + (given.tokens.size > 0) + (given.chat != nullptr) != 1)
    fail("a request needs exactly one of text, tokens and chat");
  if (given.text != nullptr) return std::string(given.text);
  if (given.chat != nullptr) return from_c(given.chat);
  return ids_of(given.tokens, "tokens");
}

OutputFormat format_of(const treadle_request& given) {
  using Kind = OutputFormat::Kind;
  std::vector<OutputFormat> formats;
  if (given.json_schema != nullptr) formats.push_back({Kind::json_schema, given.json_schema});
  if (given.regex != nullptr) formats.push_back({Kind::regex, given.regex});
  if (given.choices.size > 0) formats.push_back({Kind::choice, "", texts_of(given.choices, "choices")});
  if (given.json_object) formats.push_back({Kind::json_object});
  if (formats.size() > 1) fail("a request takes only one of json_schema, regex, choices and json_object");
  return formats.empty() ? OutputFormat{} : formats[0];
}

Request request_of(const treadle_request& given) {
  Request request{.prompt = prompt_of(given),
                  .add_special_tokens = !given.no_special_tokens,
                  .sampling = sampling_of(given),
                  .adapter = text_of(given.adapter),
                  .prefill_only = given.prefill_only,
                  .stop = texts_of(given.stop, "stop"),
                  .extra_end_tokens = ids_of(given.extra_end_tokens, "extra_end_tokens"),
                  .ignore_eos = given.ignore_eos,
                  .format = format_of(given),
                  .score_prompt = given.score_prompt,
                  .use_cache = !given.no_cache,
                  .tenant = text_of(given.tenant),
                  .report_blocks = given.report_blocks};
  take(request.max_tokens, given.max_tokens);
  take(request.top_logprobs, given.top_logprobs);
  if (given.on_logits != nullptr) {
    request.on_logits = [call = given.on_logits, context = given.on_logits_context](
                            std::span<const int32_t> tokens, std::span<float> logits) {
      if (!call(context, tokens.data(), tokens.size(), logits.data(), logits.size()))
        fail("on_logits returned false");
    };
  }
  return request;
}

}  // namespace

std::string string_of(const char* data, size_t size, std::string_view name) {
  const std::span bytes = array_of(data, size, name);
  return {bytes.begin(), bytes.end()};
}

LoadOptions from_c(const treadle_load_options* options) {
  if (options == nullptr) return {};
  const treadle_load_options given = current(options, "options");
  LoadOptions result{.threads = given.threads,
                     .kernels = text_of(given.kernels),
                     .deterministic = given.deterministic,
                     .quantize_bits = given.quantize_bits,
                     .quantize_mode = text_of(given.quantize_mode),
                     .quantize_group_size = given.quantize_group_size,
                     .context_size = given.context_size,
                     .prefill_step_size = given.prefill_step_size,
                     .max_sequences = given.max_sequences,
                     .memory_limit = given.memory_limit,
                     .cache_dir = text_of(given.cache_dir),
                     .cache_dir_limit = given.cache_dir_limit,
                     .kv_bits = given.kv_bits,
                     .kv_quant_scheme = text_of(given.kv_quant_scheme),
                     .kv_group_size = given.kv_group_size,
                     .quantized_kv_start = given.quantized_kv_start,
                     .rolling_kv_size = given.rolling_kv_size,
                     .chat_template = text_of(given.chat_template),
                     .fallback_chat_template = text_of(given.fallback_chat_template),
                     .tool_parser_type = text_of(given.tool_parser_type),
                     .draft_model = text_of(given.draft_model),
                     .draft_kind = text_of(given.draft_kind),
                     .draft_tokens = given.draft_tokens,
                     .draft_quantize_bits = given.draft_quantize_bits};
  take(result.device, given.device);
  take(result.cache_limit, given.cache_limit);
  take(result.media_limits.items, given.max_media_items);
  take(result.media_limits.bytes, given.max_media_bytes);
  take(result.media_limits.pixels, given.max_image_pixels);
  take(result.media_limits.seconds, given.max_audio_seconds);
  for (const auto [name, folder] : array_of(given.adapters, given.adapter_count, "adapters"))
    result.adapters.push_back({text_of(name), required(folder, "an adapter's folder")});
  if (given.on_download != nullptr) {
    result.on_download = [call = given.on_download, context = given.on_download_context](
                             std::string_view file, uint64_t done, uint64_t total) {
      if (!call(context, std::string(file).c_str(), done, total)) fail("on_download returned false");
    };
  }
  return result;
}

Chat from_c(const treadle_chat* chat) {
  const treadle_chat given = current(chat, "chat");
  Chat result{.messages = required(given.messages, "messages"),
              .tools = text_of(given.tools),
              .variables = text_of(given.variables),
              .add_generation_prompt = !given.no_generation_prompt,
              .continue_final_message = given.continue_final_message,
              .reasoning = {.effort = text_of(given.reasoning_effort),
                            .start_token = text_of(given.reasoning_start_token),
                            .end_token = text_of(given.reasoning_end_token),
                            .split = !given.keep_reasoning_in_text},
              .tool_choice = {enum_of(given.tool_choice, ToolChoice::Mode::named, "tool_choice"),
                              text_of(given.tool_name), !given.single_tool_call}};
  take(result.reasoning.enabled, given.enable_reasoning);
  take(result.reasoning.budget, given.reasoning_budget);
  for (const auto& [kind, file] : array_of(given.media, given.media_count, "media")) {
    result.media.push_back(
        {enum_of(kind, Media::Kind::audio, "a medium's kind"),
         std::make_shared<std::string>(string_of(file.data, file.size, "a medium's file"))});
  }
  return result;
}

std::vector<Request> from_c(const treadle_request* requests, size_t count) {
  std::vector<Request> result;
  // The array's stride is the size that the caller's release gives the struct.
  const auto* next = reinterpret_cast<const char*>(array_of(requests, count, "requests").data());
  for (size_t index = 0; index < count; ++index, next += requests->struct_size) {
    const auto* request = reinterpret_cast<const treadle_request*>(next);
    if (request->struct_size != requests->struct_size)
      fail("requests[{}].struct_size differs from that of requests[0]", index);
    result.push_back(request_of(current(request, fmt::format("requests[{}]", index))));
  }
  return result;
}

SpeechRequest from_c(const treadle_speech_request* request) {
  const treadle_speech_request given = current(request, "request");
  SpeechRequest result{.text = text_of(given.text),
                       .min_frames = given.min_frames,
                       .adapter = text_of(given.adapter),
                       .tenant = text_of(given.tenant),
                       .use_cache = !given.no_cache,
                       .prompt_rows = ids_of(given.prompt_rows, "prompt_rows"),
                       .forced_codes = ids_of(given.forced_codes, "forced_codes")};
  take(result.temperature, given.temperature);
  take(result.top_k, given.top_k);
  take(result.top_p, given.top_p);
  take(result.seed, given.seed);
  take(result.max_frames, given.max_frames);
  for (const auto& [transcript, audio, codes] : array_of(given.voices, given.voice_count, "voices")) {
    result.voices.push_back({text_of(transcript), string_of(audio.data, audio.size, "a voice's audio"),
                             ids_of(codes, "a voice's codes")});
  }
  if (given.on_logits != nullptr) {
    result.on_logits = [call = given.on_logits, context = given.on_logits_context](
                           int frame, std::span<const float> logits) {
      if (!call(context, frame, logits.data(), logits.size())) fail("on_logits returned false");
    };
  }
  return result;
}

}  // namespace treadle
