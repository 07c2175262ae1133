#include "server/request.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "core/diffusion_tunables.h"
#include "core/log.h"
#include "server/conversation.h"
#include "server/output_format.h"

namespace treadle {
namespace {

constexpr int kMostChoices = 128;
constexpr size_t kMostStopBytes = 16'000;
constexpr int kLargestInt = std::numeric_limits<int>::max();

/// Of mlx-vlm and vLLM. Requests with these have always been answered, so they get a warning instead of a
/// refusal.
constexpr std::string_view kIgnored[] = {
    "transient_context",    "tool_result_context", "resumable",  "continuation", "distributed",
    "distributed_revision", "tool_parser",         "min_pixels", "max_pixels",   "mm_processor_kwargs"};

/// Of OpenAI, mlx-lm, mlx-vlm, vLLM and llama.cpp.
constexpr Unsupported kUnsupported[] = {
    {"suffix", R"("")"},
    {"functions", "[]"},
    {"function_call", R"("none")"},
    {"modalities", R"(["text"])"},
    {"audio"},
    {"verbosity", R"("medium")"},
    {"web_search_options"},
    {"grammar", R"("")"},
    {"guided_grammar"},
    {"adapters"},
    {"adapter_path"},
    {"draft_model"},
    {"num_draft_tokens", "0"},
    {"role_mapping"},
    {"chat_template"},
    {"resize_shape"},
    {"top_n_sigma", "0"},
    {"p_less", "false"},
    {"typical_p", "1"},
    {"mirostat", "0"},
    {"min_tokens", "0"},
    {"use_beam_search", "false"},
    {"include_stop_str_in_output", "false"},
    {"prompt_logprobs"},
    {"truncate_prompt_tokens"},
    {"ar_weight", "0"},
    {"sampling_scaling_factor"},
};

std::map<int32_t, float> read_logit_bias(const Field& field) {
  std::map<int32_t, float> biases;
  for (const auto& [key, bias] : field.members()) {
    int32_t token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || end != key.data() + key.size())
      reject(field.name(), "must have token ids as its keys, not '{}'", key);
    biases[token] = Field(bias, field.name()).number().value_or(0);
  }
  return biases;
}

template <typename Target, typename Value>
void set_if_given(Target& target, const std::optional<Value>& value) {
  if (value) target = *value;
}

/// The ranges are the engine's to check.
Sampling read_sampling(const Field& body, Sampling sampling) {
  set_if_given(sampling.temperature, body["temperature"].number());
  set_if_given(sampling.top_k, body["top_k"].integer(-1, kLargestInt));
  if (sampling.top_k == -1) sampling.top_k = 0;  // vLLM's way to turn it off.
  set_if_given(sampling.top_p, body["top_p"].number());
  set_if_given(sampling.min_p, body["min_p"].number());
  set_if_given(sampling.min_tokens_to_keep, body["min_tokens_to_keep"].integer(1, kLargestInt));
  set_if_given(sampling.xtc_probability, body["xtc_probability"].number());
  set_if_given(sampling.xtc_threshold, body["xtc_threshold"].number());
  set_if_given(sampling.repetition_penalty, body["repetition_penalty"].number());
  set_if_given(sampling.presence_penalty, body["presence_penalty"].number());
  set_if_given(sampling.frequency_penalty, body["frequency_penalty"].number());
  set_if_given(sampling.repetition_context_size, body["repetition_context_size"].integer(0, kLargestInt));
  set_if_given(sampling.presence_context_size, body["presence_context_size"].integer(0, kLargestInt));
  set_if_given(sampling.frequency_context_size, body["frequency_context_size"].integer(0, kLargestInt));
  if (const Field bias = body["logit_bias"]) sampling.logit_bias = read_logit_bias(bias);
  set_if_given(sampling.seed, read_seed(body["seed"]));
  return sampling;
}

/// The server's defaults are for its diffusion models, and not for a request that leaves diffusion.
Diffusion read_diffusion(const Call& call) {
  const std::vector<std::string>& modes = call.model->info().generation_modes;
  Diffusion settings = call.settings().sampling.diffusion;
  const std::string mode =
      call.body()["generation_mode"].string().value_or(settings.generation_mode.value_or(modes[0]));
  const bool for_other_modes = full_mode_name(mode) != "diffusion" && mode != settings.generation_mode;
  if (for_other_modes || std::ranges::count(modes, "diffusion") == 0) settings = {};
  for_each_tunable([&]<typename T>(const Tunable& tunable, std::optional<T> Diffusion::*member) {
    const Field field = call.body()[tunable.name];
    if constexpr (std::is_same_v<T, std::string>) set_if_given(settings.*member, field.string());
    if constexpr (std::is_same_v<T, bool>) set_if_given(settings.*member, field.boolean());
    if constexpr (std::is_same_v<T, float>) set_if_given(settings.*member, field.number());
    if constexpr (std::is_same_v<T, int>)
      set_if_given(settings.*member,
                   field.integer(static_cast<int>(tunable.least), static_cast<int>(tunable.most)));
  });
  return settings;
}

std::vector<std::string> read_stops(const Field& field) {
  std::vector<std::string> stops;
  size_t bytes = 0;
  for (const Field& item : field.json().is_string() ? std::vector{field} : field.items()) {
    bytes += stops.emplace_back(*item.required().string()).size();
    if (stops.back().empty()) reject(field.name(), "must not hold an empty string");
    if (bytes > kMostStopBytes) reject(field.name(), "must have at most {} bytes in all", kMostStopBytes);
  }
  return stops;
}

/// Parts of text reach the template as they were sent.
Json read_message(const Field& message, Attachments& attachments) {
  Json read = message.json();
  const Field content = message["content"];
  if (!content.json().is_array()) {
    joined_text(content, text_of_part);  // Only as a check.
    return read;
  }
  Json& parts = read.set("content", Json::array());
  for (const Field& part : content.items()) {
    const Json media = attachments.add(part);
    if (media.is_null()) text_of_part(part);  // Likewise.
    parts.push_back(media.is_null() ? part.json() : media);
  }
  return read;
}

Json read_messages(const Field& messages, const std::string& chat_template, Attachments& attachments) {
  Json read;
  const std::vector<Field> items = messages.required().items();
  if (items.empty()) reject(messages.name(), "must have at least one message");
  for (const Field& message : items) {
    constexpr std::string_view kRoles[] = {"system", "developer", "user", "assistant", "tool", "function"};
    const std::string role = *message["role"].required().string();
    if (std::ranges::count(kRoles, role) == 0 && chat_template.find('"' + role + '"') == std::string::npos &&
        chat_template.find('\'' + role + '\'') == std::string::npos) {
      reject(message["role"].name(), "must be system, developer, user, assistant or tool, not '{}'", role);
    }
    read.push_back(read_message(message, attachments));
  }
  return read;
}

void check_tools(const Field& tools) {
  for (const Field& tool : tools.items()) {
    if (tool["type"].string().value_or("function") != "function")
      reject(tool["type"].name(), "must be 'function'");
    const Field function = tool["function"].required();
    function["name"].required().string();
    function["strict"].boolean();
  }
}

}  // namespace

void refuse_unsupported(const Field& body, std::span<const Unsupported> fields) {
  for (const auto& [name, harmless] : fields) {
    if (const Json& value = body.json()[name]; !value.is_null() && value != Json::parse(harmless))
      reject(name, "is not supported");
  }
}

std::optional<uint64_t> read_seed(const Field& field) {
  if (!field) return std::nullopt;
  // Whole numbers from 2^63 on arrive as reals.
  const double real = field.json().is_number() ? field.json().as_number() : 0;
  const bool is_huge = !field.json().is_integer() && real >= 0x1p62 && real < 0x1p64;
  return is_huge ? static_cast<uint64_t>(real) : static_cast<uint64_t>(*field.integer());
}

Request read_settings(const Call& call, const FieldNames& names) {
  const Field body = call.body();
  refuse_unsupported(body, kUnsupported);
  for (const std::string_view name : kIgnored) {
    if (body[name]) warn("a request's field '{}' is not supported, and has no effect", name);
  }
  Request request{.sampling = read_sampling(body, call.settings().sampling),
                  .max_tokens = call.settings().max_tokens,
                  .stop = read_stops(body[names.stop]),
                  .extra_end_tokens = body["stop_token_ids"].token_ids(call.model->info().vocabulary),
                  .ignore_eos = body["ignore_eos"].boolean().value_or(false),
                  .format = read_output_format(body),
                  .use_cache = body["cache_prompt"].boolean().value_or(true)};
  request.sampling.diffusion = read_diffusion(call);
  if (request.extra_end_tokens.size() > kMostStopBytes / sizeof(int32_t))
    reject("stop_token_ids", "is too long");
  const Field limit = body[body[names.limit] ? names.limit : "max_tokens"];
  if (limit) request.max_tokens = static_cast<int>(std::clamp<int64_t>(*limit.integer(), -1, kLargestInt));
  request.prefill_only = request.max_tokens == 0;
  if (request.prefill_only && body["echo"].boolean() != true)
    reject(limit.name(), "must not be 0, except in a completion with echo");
  return request;
}

Order order_of_one(const Call& call, const FieldNames& names) {
  const Field body = call.body();
  const auto refuse_if = [](bool is_asked, std::string_view name) {
    if (is_asked) reject(name, "is supported only by the completions routes");
  };
  refuse_if(read_choices(call) != 1, "n");
  refuse_if(read_logprobs_switch(call) >= 0, body["logprobs"] ? "logprobs" : "top_logprobs");
  refuse_if(body["echo"].boolean() == true, "echo");
  return {.settings = read_settings(call, names), .stream = body["stream"].boolean().value_or(false)};
}

int read_choices(const Call& call) {
  const int choices = call.body()["n"].integer(1, kMostChoices).value_or(1);
  if (call.body()["best_of"].integer().value_or(choices) != choices) reject("best_of", "must equal n");
  return choices;
}

std::optional<int> read_alternatives(const Call& call, const Field& field) {
  return field.integer(0, std::min(call.settings().top_logprobs, call.model->info().vocabulary));
}

int read_logprobs_switch(const Call& call) {
  const int alternatives = read_alternatives(call, call.body()["top_logprobs"]).value_or(0);
  if (call.body()["logprobs"].boolean().value_or(alternatives > 0)) return alternatives;
  if (alternatives > 0) reject("top_logprobs", "needs logprobs to be true");
  return -1;
}

Chat read_chat(const Call& call) {
  const Field body = call.body();
  const Model& model = *call.model;
  Attachments attachments(call);
  const Json messages = read_messages(body["messages"], model.info().chat_template, attachments);
  check_tools(body["tools"]);
  Chat chat = make_chat(call, messages, attachments, body["tools"].json(), read_tool_choice(body));
  chat.add_generation_prompt = body["add_generation_prompt"].boolean().value_or(true);
  chat.continue_final_message = body["continue_final_message"].boolean().value_or(false);
  return chat;
}

}  // namespace treadle
