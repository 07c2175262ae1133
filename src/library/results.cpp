#include "library/results.h"

#include <any>
#include <forward_list>

#include "core/error.h"

namespace treadle {
namespace {

static_assert(static_cast<int>(ErrorKind::internal) == TREADLE_ERROR_INTERNAL);
static_assert(static_cast<int>(Finish::tool_calls) == TREADLE_FINISH_TOOL_CALLS);
static_assert(static_cast<int>(Event::Kind::block) == TREADLE_EVENT_BLOCK);
static_assert(static_cast<int>(SpeechEnd::failed) == TREADLE_SPEECH_FAILED);

constexpr treadle_error kNoMemory{TREADLE_ERROR_OUT_OF_MEMORY, "out of memory"};

/// Holds what a result points to.
class Store {
 public:
  /// The value stays at its address as long as the store lives, even if that is moved.
  template <typename T>
  T& keep(T value) {
    return values_.emplace_front().emplace<T>(std::move(value));
  }

 private:
  std::forward_list<std::any> values_;
};

/// The store goes just before the struct, so that one function can release any result.
template <typename Struct>
const Struct* publish(Store& store, const Struct& result) {
  static_assert(std::is_trivially_destructible_v<Struct> && sizeof(Store) % alignof(Struct) == 0);
  auto* header = new (::operator new(sizeof(Store) + sizeof(Struct))) Store(std::move(store));
  return new (header + 1) Struct(result);
}

template <typename Span, typename Values>
Span span_of(const Values& values) {
  return {values.data(), values.size()};
}

template <typename Span, typename Values>
const Span* publish_span(Values values) {
  Store store;
  return publish(store, span_of<Span>(store.keep(std::move(values))));
}

treadle_strings strings_of(const std::vector<std::string>& texts, Store& store) {
  auto& pointers = store.keep(std::vector<const char*>());
  for (const std::string& text : texts) pointers.push_back(text.c_str());
  return span_of<treadle_strings>(pointers);
}

const treadle_error* error_of(const std::optional<Error>& error, Store& store) {
  return error ? &store.keep(treadle_error{static_cast<int32_t>(error->kind()), error->what()}) : nullptr;
}

const treadle_usage* usage_of(const Usage& usage, Store& store) {
  return &store.keep(treadle_usage{.struct_size = sizeof(treadle_usage),
                                   .prompt_tokens = usage.prompt_tokens,
                                   .cached_tokens = usage.cached_tokens,
                                   .read_tokens = usage.read_tokens,
                                   .generated_tokens = usage.generated_tokens,
                                   .reasoning_tokens = usage.reasoning_tokens,
                                   .draft_rounds = usage.draft_rounds,
                                   .drafted_tokens = usage.drafted_tokens,
                                   .accepted_drafts = usage.accepted_drafts,
                                   .prompt_seconds = usage.prompt_seconds,
                                   .generation_seconds = usage.generation_seconds,
                                   .prompt_rate = usage.prompt_rate(),
                                   .generation_rate = usage.generation_rate()});
}

treadle_token token_of(const Token& token, Store& store) {
  if (token.alternatives.empty()) return {token.id, token.logprob};
  auto& alternatives = store.keep(std::vector<treadle_alternative>());
  for (const auto [id, logprob] : token.alternatives) alternatives.push_back({id, logprob});
  return {token.id, token.logprob, alternatives.data(), alternatives.size()};
}

const treadle_token* tokens_of(const std::vector<Token>& tokens, Store& store) {
  auto& result = store.keep(std::vector<treadle_token>());
  for (const Token& token : tokens) result.push_back(token_of(token, store));
  return result.data();
}

template <typename Call>
const treadle_tool_call* calls_of(const std::vector<Call>& calls, Store& store) {
  auto& result = store.keep(std::vector<treadle_tool_call>());
  for (const Call& call : calls) {
    size_t index = result.size();
    if constexpr (std::is_same_v<Call, ToolCallDelta>) index = call.index;
    result.push_back(
        {index, call.id.c_str(), call.name.c_str(), span_of<treadle_bytes>(call.arguments), call.complete});
  }
  return result.data();
}

}  // namespace

const treadle_bytes* to_c(std::string text) {
  return publish_span<treadle_bytes>(std::move(text));
}

const treadle_ids* to_c(std::vector<int32_t> ids) {
  return publish_span<treadle_ids>(std::move(ids));
}

const treadle_floats* to_c(std::vector<float> floats) {
  return publish_span<treadle_floats>(std::move(floats));
}

const treadle_device_info* to_c(DeviceInfo device) {
  Store store;
  const DeviceInfo& kept = store.keep(std::move(device));
  return publish(store, treadle_device_info{.struct_size = sizeof(treadle_device_info),
                                            .name = kept.name.c_str(),
                                            .obstacle = kept.obstacle.c_str(),
                                            .description = kept.description.c_str(),
                                            .kernel_sets = strings_of(kept.kernel_sets, store),
                                            .total_bytes = kept.total_bytes,
                                            .free_bytes = kept.free_bytes});
}

const treadle_model_info* to_c(ModelInfo model) {
  Store store;
  const ModelInfo& kept = store.keep(std::move(model));
  return publish(store, treadle_model_info{.struct_size = sizeof(treadle_model_info),
                                           .name = kept.name.c_str(),
                                           .folder = kept.folder.c_str(),
                                           .family = kept.family.c_str(),
                                           .device = kept.device.c_str(),
                                           .device_description = kept.device_description.c_str(),
                                           .chat_template = kept.chat_template.c_str(),
                                           .tool_format = kept.tool_format.c_str(),
                                           .draft_kind = kept.draft_kind.c_str(),
                                           .adapters = strings_of(kept.adapters, store),
                                           .generation_modes = strings_of(kept.generation_modes, store),
                                           .end_tokens = span_of<treadle_ids>(kept.end_tokens),
                                           .bos_token = kept.bos_token,
                                           .eos_token = kept.eos_token,
                                           .pad_token = kept.pad_token,
                                           .layers = kept.layers,
                                           .width = kept.width,
                                           .vocabulary = kept.vocabulary,
                                           .trained_context = kept.trained_context,
                                           .context_size = kept.context_size,
                                           .speech_rate = kept.speech_rate,
                                           .frame_samples = kept.frame_samples,
                                           .frame_codes = kept.frame_codes,
                                           .takes_images = kept.takes_images,
                                           .takes_audio = kept.takes_audio,
                                           .parameters = kept.parameters,
                                           .weight_bytes = kept.weight_bytes,
                                           .scratch_bytes = kept.scratch_bytes,
                                           .cache_bytes_per_token = kept.cache_bytes_per_token});
}

const treadle_stats* to_c(const ModelStats& stats) {
  Store store;
  return publish(store, treadle_stats{.struct_size = sizeof(treadle_stats),
                                      .active_bytes = stats.active_bytes,
                                      .peak_bytes = stats.peak_bytes,
                                      .cached_bytes = stats.cached_bytes,
                                      .locked_bytes = stats.locked_bytes,
                                      .memory_limit = stats.memory_limit,
                                      .cache_limit = stats.cache_limit,
                                      .running = stats.running,
                                      .waiting = stats.waiting,
                                      .prompt_tokens = stats.prompt_tokens,
                                      .cached_tokens = stats.cached_tokens,
                                      .generated_tokens = stats.generated_tokens});
}

const treadle_event* to_c(Event event) {
  Store store;
  const Event& kept = store.keep(std::move(event));
  return publish(store, treadle_event{.struct_size = sizeof(treadle_event),
                                      .index = kept.index,
                                      .kind = static_cast<int32_t>(kept.kind),
                                      .from_draft = kept.from_draft,
                                      .token = token_of(kept.token, store),
                                      .text = span_of<treadle_bytes>(kept.text),
                                      .reasoning = span_of<treadle_bytes>(kept.reasoning),
                                      .tool_calls = calls_of(kept.tool_calls, store),
                                      .tool_call_count = kept.tool_calls.size(),
                                      .block = span_of<treadle_ids>(kept.block),
                                      .finish = static_cast<int32_t>(kept.finish),
                                      .stop_string = kept.stop_string.c_str(),
                                      .error = error_of(kept.error, store),
                                      .usage = usage_of(kept.usage, store)});
}

const treadle_reply* to_c(Reply reply) {
  Store store;
  const Reply& kept = store.keep(std::move(reply));
  return publish(store, treadle_reply{.struct_size = sizeof(treadle_reply),
                                      .text = span_of<treadle_bytes>(kept.text),
                                      .reasoning = span_of<treadle_bytes>(kept.reasoning),
                                      .tool_calls = calls_of(kept.tool_calls, store),
                                      .tool_call_count = kept.tool_calls.size(),
                                      .tokens = tokens_of(kept.tokens, store),
                                      .token_count = kept.tokens.size(),
                                      .prompt_tokens = tokens_of(kept.prompt_tokens, store),
                                      .prompt_token_count = kept.prompt_tokens.size(),
                                      .finish = static_cast<int32_t>(kept.finish),
                                      .stop_string = kept.stop_string.c_str(),
                                      .error = error_of(kept.error, store),
                                      .usage = usage_of(kept.usage, store)});
}

const treadle_speech* to_c(Speech speech) {
  Store store;
  const Speech& kept = store.keep(std::move(speech));
  return publish(store, treadle_speech{.struct_size = sizeof(treadle_speech),
                                       .samples = span_of<treadle_floats>(kept.samples),
                                       .codes = span_of<treadle_ids>(kept.codes),
                                       .end = static_cast<int32_t>(kept.end),
                                       .parts = kept.parts,
                                       .finished_parts = kept.finished_parts,
                                       .stalled_parts = kept.stalled_parts,
                                       .error = error_of(kept.error, store),
                                       .usage = usage_of(kept.usage, store)});
}

const treadle_error* current_c_error() noexcept {
  try {
    Store store;
    return publish(store, *error_of(store.keep(std::optional(current_error())), store));
  } catch (const std::bad_alloc&) {
    return &kNoMemory;
  }
}

void release(const void* result) noexcept {
  if (result == nullptr || result == &kNoMemory) return;
  Store* header = static_cast<Store*>(const_cast<void*>(result)) - 1;
  header->~Store();
  ::operator delete(header);
}

}  // namespace treadle
