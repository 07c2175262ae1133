#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <set>

#include "convert.h"
#include "core/diffusion_tunables.h"

namespace treadle::python {
namespace {

class Fields {
 public:
  explicit Fields(const nb::dict& dict) : dict_(dict) {}

  /// Whether there was a value.
  template <typename T>
  bool read(const std::string& name, T& target) {
    known_.insert(name);
    const nb::object value = dict_.attr("get")(name);
    if (value.is_none()) return false;
    if (nb::try_cast(value, target)) return true;
    throw nb::type_error(nb::str("{} cannot be {!r:.80}").format(name, value).c_str());
  }

  template <typename T>
  std::optional<T> get(const std::string& name) {
    T value{};
    return read(name, value) ? std::optional(std::move(value)) : std::nullopt;
  }

  void refuse_the_rest() const {
    for (const auto [key, value] : dict_) {
      if (!known_.contains(nb::str(key).c_str()))
        throw nb::type_error(nb::str("unexpected keyword argument {!r}").format(key).c_str());
    }
  }

 private:
  nb::dict dict_;
  std::set<std::string> known_;
};

std::string string_of(const nb::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

void read_sampling(Fields& fields, Sampling& sampling) {
  fields.read("temperature", sampling.temperature);
  fields.read("top_k", sampling.top_k);
  fields.read("top_p", sampling.top_p);
  fields.read("min_p", sampling.min_p);
  fields.read("min_tokens_to_keep", sampling.min_tokens_to_keep);
  fields.read("xtc_probability", sampling.xtc_probability);
  fields.read("xtc_threshold", sampling.xtc_threshold);
  fields.read("logit_bias", sampling.logit_bias);
  fields.read("repetition_penalty", sampling.repetition_penalty);
  fields.read("presence_penalty", sampling.presence_penalty);
  fields.read("frequency_penalty", sampling.frequency_penalty);
  fields.read("repetition_context_size", sampling.repetition_context_size);
  fields.read("presence_context_size", sampling.presence_context_size);
  fields.read("frequency_context_size", sampling.frequency_context_size);
  fields.read("seed", sampling.seed);
  for_each_tunable([&](const Tunable& tunable, auto member) {
    fields.read(std::string(tunable.name), sampling.diffusion.*member);
  });
}

OutputFormat read_format(Fields& fields) {
  using Kind = OutputFormat::Kind;
  OutputFormat format;
  const auto choose = [&](bool is_given, Kind kind) {
    if (is_given && format.kind != Kind::text)
      throw nb::value_error("give only one of json_schema, regex and choices");
    if (is_given) format.kind = kind;
  };
  choose(fields.read("json_schema", format.text), Kind::json_schema);
  choose(fields.read("regex", format.text), Kind::regex);
  choose(fields.read("choices", format.choices), Kind::choice);
  return format;
}

ToolChoice read_tool_choice(Fields& fields) {
  using Mode = ToolChoice::Mode;
  const std::string word = fields.get<std::string>("tool_choice").value_or("auto");
  const std::map<std::string, Mode> modes = {
      {"auto", Mode::automatic}, {"none", Mode::none}, {"required", Mode::required}};
  ToolChoice choice = modes.contains(word) ? ToolChoice{modes.at(word)} : ToolChoice{Mode::named, word};
  fields.read("parallel_tool_calls", choice.parallel);
  return choice;
}

}  // namespace

LoadOptions load_options_of(const nb::dict& dict, Callbacks& callbacks) {
  Fields fields(dict);
  LoadOptions options;
  fields.read("device", options.device);
  fields.read("threads", options.threads);
  fields.read("kernels", options.kernels);
  fields.read("deterministic", options.deterministic);
  fields.read("quantize_bits", options.quantize_bits);
  fields.read("quantize_mode", options.quantize_mode);
  fields.read("quantize_group_size", options.quantize_group_size);
  fields.read("context_size", options.context_size);
  fields.read("prefill_step_size", options.prefill_step_size);
  fields.read("max_sequences", options.max_sequences);
  fields.read("memory_limit", options.memory_limit);
  fields.read("cache_limit", options.cache_limit);
  fields.read("cache_dir", options.cache_dir);
  fields.read("cache_dir_limit", options.cache_dir_limit);
  fields.read("kv_bits", options.kv_bits);
  fields.read("kv_quant_scheme", options.kv_quant_scheme);
  fields.read("kv_group_size", options.kv_group_size);
  fields.read("quantized_kv_start", options.quantized_kv_start);
  fields.read("max_kv_size", options.rolling_kv_size);
  fields.read("chat_template", options.chat_template);
  fields.read("tool_parser_type", options.tool_parser_type);
  fields.read("max_media_items", options.media_limits.items);
  fields.read("max_media_bytes", options.media_limits.bytes);
  fields.read("max_image_pixels", options.media_limits.pixels);
  fields.read("max_audio_seconds", options.media_limits.seconds);
  fields.read("draft_model", options.draft_model);
  fields.read("draft_kind", options.draft_kind);
  fields.read("num_draft_tokens", options.draft_tokens);
  fields.read("draft_quantize_bits", options.draft_quantize_bits);
  std::map<std::string, std::string> adapters;
  fields.read("adapters", adapters);
  for (const auto& [name, folder] : adapters) options.adapters.push_back({name, folder});
  if (const auto function = fields.get<nb::callable>("on_download")) {
    options.on_download = [callback = callbacks.add(*function)](std::string_view file, uint64_t done,
                                                                uint64_t total) {
      callback.call([&](nb::handle report) { return report(std::string(file), done, total); });
    };
  }
  fields.refuse_the_rest();
  return options;
}

Chat chat_of(const nb::dict& dict) {
  Fields fields(dict);
  Chat chat{.tool_choice = read_tool_choice(fields)};
  fields.read("messages", chat.messages);
  fields.read("tools", chat.tools);
  fields.read("variables", chat.variables);
  fields.read("add_generation_prompt", chat.add_generation_prompt);
  fields.read("continue_final_message", chat.continue_final_message);
  fields.read("enable_thinking", chat.reasoning.enabled);
  fields.read("reasoning_effort", chat.reasoning.effort);
  fields.read("thinking_budget", chat.reasoning.budget);
  fields.read("split_reasoning", chat.reasoning.split);
  std::vector<std::tuple<std::string, nb::bytes>> media;
  fields.read("media", media);
  for (const auto& [kind, bytes] : media) {
    chat.media.push_back({kind == "image" ? Media::Kind::image : Media::Kind::audio,
                          std::make_shared<std::string>(string_of(bytes))});
  }
  fields.refuse_the_rest();
  return chat;
}

Request request_of(const nb::dict& dict, Callbacks& callbacks) {
  Fields fields(dict);
  Request request{.format = read_format(fields)};
  if (auto tokens = fields.get<std::vector<int32_t>>("prompt")) request.prompt = std::move(*tokens);
  if (const auto chat = fields.get<nb::dict>("chat")) request.prompt = chat_of(*chat);
  read_sampling(fields, request.sampling);
  fields.read("adapter", request.adapter);
  fields.read("max_tokens", request.max_tokens);
  fields.read("stop", request.stop);
  fields.read("extra_end_tokens", request.extra_end_tokens);
  fields.read("ignore_eos", request.ignore_eos);
  fields.read("top_logprobs", request.top_logprobs);
  fields.read("use_cache", request.use_cache);
  fields.read("tenant", request.tenant);
  if (const auto function = fields.get<nb::callable>("on_logits")) {
    request.on_logits = [callback = callbacks.add(*function)](std::span<const int32_t> tokens,
                                                              std::span<float> logits) {
      callback.call([&](nb::handle process) {
        // Python gets a copy, since it could keep a view beyond the call.
        const nb::object copy = array_of<float>(logits);
        nb::object verdict = process(array_of(tokens), copy);
        std::copy_n(nb::cast<nb::ndarray<float>>(copy).data(), logits.size(), logits.begin());
        return verdict;
      });
    };
  }
  fields.refuse_the_rest();
  return request;
}

SpeechRequest speech_request_of(const nb::dict& dict, Callbacks& callbacks) {
  Fields fields(dict);
  SpeechRequest request;
  fields.read("text", request.text);
  fields.read("temperature", request.temperature);
  fields.read("top_k", request.top_k);
  fields.read("top_p", request.top_p);
  fields.read("seed", request.seed);
  fields.read("max_frames", request.max_frames);
  fields.read("min_frames", request.min_frames);
  fields.read("adapter", request.adapter);
  fields.read("tenant", request.tenant);
  fields.read("use_cache", request.use_cache);
  fields.read("forced_codes", request.forced_codes);
  std::vector<std::tuple<std::string, nb::bytes>> voices;
  fields.read("voices", voices);
  for (const auto& [transcript, audio] : voices) request.voices.push_back({transcript, string_of(audio)});
  if (const auto function = fields.get<nb::callable>("on_logits")) {
    request.on_logits = [callback = callbacks.add(*function)](int frame, std::span<const float> logits) {
      callback.call([&](nb::handle watch) { return watch(frame, array_of(logits)); });
    };
  }
  fields.refuse_the_rest();
  return request;
}

}  // namespace treadle::python
