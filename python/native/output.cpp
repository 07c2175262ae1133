#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "convert.h"

namespace treadle::python {
namespace {

/// Paths, and the messages that quote them, need not be UTF-8.
nb::object text_of(std::string_view bytes) {
  return nb::bytes(bytes.data(), bytes.size()).attr("decode")("utf-8", "replace");
}

nb::dict dict_of(const Usage& usage) {
  nb::dict dict;
  dict["prompt_tokens"] = usage.prompt_tokens;
  dict["cached_tokens"] = usage.cached_tokens;
  dict["read_tokens"] = usage.read_tokens;
  dict["generated_tokens"] = usage.generated_tokens;
  dict["reasoning_tokens"] = usage.reasoning_tokens;
  dict["drafted_tokens"] = usage.drafted_tokens;
  dict["accepted_drafts"] = usage.accepted_drafts;
  dict["prompt_seconds"] = usage.prompt_seconds;
  dict["generation_seconds"] = usage.generation_seconds;
  dict["prompt_rate"] = usage.prompt_rate();
  dict["generation_rate"] = usage.generation_rate();
  return dict;
}

template <typename Enum>
const char* name_of(Enum value, std::initializer_list<const char*> names) {
  const auto index = static_cast<size_t>(value);
  return index < names.size() ? names.begin()[index] : "unknown";
}

}  // namespace

nb::object exception_of(const Error& error) {
  const char* type = name_of(error.kind(), {"InvalidInputError", "ContextOverflowError", "OutOfMemoryError",
                                            "UnavailableError", "Error"});
  return nb::module_::import_("treadle.errors").attr(type)(text_of(error.what()));
}

nb::dict dict_of(const DeviceInfo& device) {
  nb::dict dict;
  dict["name"] = device.name;
  dict["obstacle"] = text_of(device.obstacle);
  dict["description"] = device.description;
  dict["kernel_sets"] = device.kernel_sets;
  dict["total_bytes"] = device.total_bytes;
  dict["free_bytes"] = device.free_bytes;
  return dict;
}

nb::dict dict_of(const ModelInfo& info) {
  nb::dict dict;
  dict["name"] = text_of(info.name);
  dict["folder"] = text_of(info.folder);
  dict["family"] = info.family;
  dict["device"] = info.device;
  dict["adapters"] = info.adapters;
  dict["layers"] = info.layers;
  dict["width"] = info.width;
  dict["vocabulary"] = info.vocabulary;
  dict["context_size"] = info.context_size;
  dict["parameters"] = info.parameters;
  dict["weight_bytes"] = info.weight_bytes;
  dict["end_tokens"] = info.end_tokens;
  dict["bos_token"] = info.bos_token;
  dict["eos_token"] = info.eos_token;
  dict["pad_token"] = info.pad_token;
  dict["has_chat_template"] = info.has_chat_template;
  dict["chat_template"] = info.chat_template;
  dict["takes_images"] = info.takes_images;
  dict["takes_audio"] = info.takes_audio;
  dict["speech_rate"] = info.speech_rate;
  dict["frame_codes"] = info.frame_codes;
  dict["generation_modes"] = info.generation_modes;
  dict["draft_kind"] = info.draft_kind;
  return dict;
}

nb::dict dict_of(const ModelStats& stats) {
  nb::dict dict;
  dict["active_bytes"] = stats.active_bytes;
  dict["peak_bytes"] = stats.peak_bytes;
  dict["cached_bytes"] = stats.cached_bytes;
  dict["locked_bytes"] = stats.locked_bytes;
  dict["memory_limit"] = stats.memory_limit;
  dict["cache_limit"] = stats.cache_limit;
  dict["longest_sequence"] = stats.longest_sequence;
  dict["running"] = stats.running;
  dict["waiting"] = stats.waiting;
  dict["prompt_tokens"] = stats.prompt_tokens;
  dict["cached_tokens"] = stats.cached_tokens;
  dict["generated_tokens"] = stats.generated_tokens;
  return dict;
}

nb::dict dict_of(const Event& event) {
  nb::dict alternatives;
  for (const auto [id, logprob] : event.token.alternatives) alternatives[nb::int_(id)] = logprob;
  nb::list calls;
  for (const ToolCallDelta& call : event.tool_calls)
    calls.append(nb::make_tuple(call.index, call.id, call.name, call.arguments));
  nb::dict dict;
  dict["kind"] = name_of(event.kind, {"progress", "prompt_token", "token", "end"});
  dict["index"] = event.index;
  dict["usage"] = dict_of(event.usage);
  dict["token"] = event.token.id;
  dict["logprob"] = event.token.logprob;
  dict["alternatives"] = alternatives;
  dict["from_draft"] = event.from_draft;
  dict["text"] = event.text;
  dict["reasoning"] = event.reasoning;
  dict["tool_calls"] = calls;
  dict["finish"] = name_of(event.finish, {"stop", "length", "cancelled", "failed", "tool_calls"});
  dict["error"] = event.error ? exception_of(*event.error) : nb::none();
  return dict;
}

nb::dict dict_of(const Speech& piece) {
  nb::dict dict;
  dict["samples"] = nb::bytes(piece.samples.data(), piece.samples.size() * sizeof(float));
  dict["codes"] = piece.codes;
  dict["usage"] = dict_of(piece.usage);
  dict["finish"] = name_of(piece.end, {"", "stop", "length", "stalled", "cancelled", "failed"});
  dict["error"] = piece.error ? exception_of(*piece.error) : nb::none();
  return dict;
}

}  // namespace treadle::python
