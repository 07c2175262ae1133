#include "treadle/c_api.h"

#include <algorithm>

#include "library/input.h"
#include "library/results.h"
#include "treadle/stream.h"

// NOLINTBEGIN(readability-identifier-naming): the handles have C's names
struct treadle_model {
  treadle::Model model;
};

struct treadle_stream {
  treadle::Stream<treadle::Event> stream;
};

struct treadle_speech_stream {
  treadle::Stream<treadle::Speech> stream;
};
// NOLINTEND(readability-identifier-naming)

namespace {

using treadle::array_of;
using treadle::from_c;
using treadle::Model;
using treadle::required;
using treadle::string_of;
using treadle::to_c;

template <typename Work>
const treadle_error* guarded(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (...) {
    return treadle::current_c_error();
  }
}

template <typename Result, typename Make>
const treadle_error* give(Result* place, const Make& make) noexcept {
  return guarded([&] {
    *required(place, "the place for the result") = {};
    *place = make();
  });
}

/// Gives all of the results, or none.
template <typename Result, typename Make>
const treadle_error* give_each(const Result** places, size_t count, const Make& make) noexcept {
  const treadle_error* error = guarded([&] {
    std::ranges::fill(array_of(places, count, "the place for the results"), nullptr);
    std::ranges::transform(make(), places, [](auto& value) { return to_c(std::move(value)); });
  });
  if (error != nullptr && places != nullptr) {
    for (const Result*& place : std::span(places, count)) treadle_free(std::exchange(place, nullptr));
  }
  return error;
}

template <typename Handle>
auto& model_of(Handle* handle) {
  return required(handle, "the model")->model;
}

const treadle_error* set_limit(treadle_model* model, size_t (Model::*setter)(size_t), uint64_t bytes,
                               uint64_t* previous) noexcept {
  uint64_t unwanted = 0;
  return give(previous != nullptr ? previous : &unwanted, [&] { return (model_of(model).*setter)(bytes); });
}

template <typename Handle, typename Result>
const treadle_error* give_next(Handle* handle, int32_t timeout_ms, const Result** place) noexcept {
  return give(place, [&] {
    auto& stream = required(handle, "the stream")->stream;
    auto item = timeout_ms < 0 ? stream.next() : stream.next(std::chrono::milliseconds(timeout_ms));
    return item ? to_c(std::move(*item)) : nullptr;
  });
}

}  // namespace

void treadle_free(const void* result) {
  treadle::release(result);
}

const char* treadle_version() {
  return treadle::version();
}

const treadle_error* treadle_get_device_info(const char* name, const treadle_device_info** info) {
  return give(info, [&] { return to_c(treadle::device_info(name != nullptr ? name : "auto")); });
}

const treadle_error* treadle_load(const char* name, const treadle_load_options* options,
                                  treadle_model** model) {
  return give(model, [&] { return new treadle_model{Model::load(required(name, "name"), from_c(options))}; });
}

void treadle_model_free(treadle_model* model) {
  delete model;
}

const treadle_error* treadle_get_model_info(const treadle_model* model, const treadle_model_info** info) {
  return give(info, [&] { return to_c(model_of(model).info()); });
}

const treadle_error* treadle_get_stats(const treadle_model* model, const treadle_stats** stats) {
  return give(stats, [&] { return to_c(model_of(model).stats()); });
}

const treadle_error* treadle_set_memory_limit(treadle_model* model, uint64_t bytes, uint64_t* previous) {
  return set_limit(model, &Model::set_memory_limit, bytes, previous);
}

const treadle_error* treadle_set_cache_limit(treadle_model* model, uint64_t bytes, uint64_t* previous) {
  return set_limit(model, &Model::set_cache_limit, bytes, previous);
}

const treadle_error* treadle_set_locked_memory_limit(treadle_model* model, uint64_t bytes,
                                                     uint64_t* previous) {
  return set_limit(model, &Model::set_locked_memory_limit, bytes, previous);
}

const treadle_error* treadle_reset_peak_memory(treadle_model* model) {
  return guarded([&] { model_of(model).reset_peak_memory(); });
}

const treadle_error* treadle_clear_cache(treadle_model* model) {
  return guarded([&] { model_of(model).clear_cache(); });
}

const treadle_error* treadle_tokenize(const treadle_model* model, const char* text, size_t size,
                                      bool add_special_tokens, const treadle_ids** tokens) {
  return give(tokens, [&] {
    return to_c(model_of(model).tokenize(string_of(text, size, "text"), add_special_tokens));
  });
}

const treadle_error* treadle_tokenize_chat(const treadle_model* model, const treadle_chat* chat,
                                           const treadle_ids** tokens) {
  return give(tokens, [&] { return to_c(model_of(model).tokenize(from_c(chat))); });
}

const treadle_error* treadle_apply_template(const treadle_model* model, const treadle_chat* chat,
                                            const treadle_bytes** text) {
  return give(text, [&] { return to_c(model_of(model).apply_template(from_c(chat))); });
}

const treadle_error* treadle_detokenize(const treadle_model* model, const int32_t* tokens, size_t count,
                                        bool skip_special_tokens, const treadle_bytes** text) {
  return give(text, [&] {
    return to_c(model_of(model).detokenize(array_of(tokens, count, "tokens"), skip_special_tokens));
  });
}

const treadle_error* treadle_token_bytes(const treadle_model* model, int32_t token,
                                         const treadle_bytes** bytes) {
  return give(bytes, [&] { return to_c(model_of(model).token_bytes(token)); });
}

const treadle_error* treadle_token_id(const treadle_model* model, const char* spelling, int32_t* token) {
  return give(token, [&] { return model_of(model).token_id(required(spelling, "spelling")).value_or(-1); });
}

const treadle_error* treadle_generate(treadle_model* model, const treadle_request* requests, size_t count,
                                      const treadle_reply** replies) {
  return give_each(replies, count, [&] { return model_of(model).generate_batch(from_c(requests, count)); });
}

const treadle_error* treadle_next_logits(treadle_model* model, const treadle_request* requests, size_t count,
                                         const treadle_floats** logits) {
  return give_each(logits, count, [&] { return model_of(model).next_logits(from_c(requests, count)); });
}

const treadle_error* treadle_stream_start(treadle_model* model, const treadle_request* requests, size_t count,
                                          treadle_stream** stream) {
  return give(stream, [&] { return new treadle_stream{{model_of(model), from_c(requests, count)}}; });
}

const treadle_error* treadle_stream_next(treadle_stream* stream, int32_t timeout_ms,
                                         const treadle_event** event) {
  return give_next(stream, timeout_ms, event);
}

bool treadle_stream_finished(const treadle_stream* stream) {
  return stream == nullptr || stream->stream.finished();
}

const treadle_error* treadle_stream_cancel(treadle_stream* stream) {
  return guarded([&] { required(stream, "the stream")->stream.cancel(); });
}

void treadle_stream_free(treadle_stream* stream) {
  delete stream;
}

const treadle_error* treadle_speak(treadle_model* model, const treadle_speech_request* request,
                                   const treadle_speech** speech) {
  return give(speech, [&] { return to_c(model_of(model).speak(from_c(request))); });
}

const treadle_error* treadle_encode_speech(treadle_model* model, const char* audio, size_t size,
                                           const treadle_ids** codes) {
  return give(codes, [&] { return to_c(model_of(model).encode_speech(string_of(audio, size, "audio"))); });
}

const treadle_error* treadle_speech_stream_start(treadle_model* model, const treadle_speech_request* request,
                                                 treadle_speech_stream** stream) {
  return give(stream, [&] { return new treadle_speech_stream{{model_of(model), from_c(request)}}; });
}

const treadle_error* treadle_speech_stream_next(treadle_speech_stream* stream, int32_t timeout_ms,
                                                const treadle_speech** piece) {
  return give_next(stream, timeout_ms, piece);
}

bool treadle_speech_stream_finished(const treadle_speech_stream* stream) {
  return stream == nullptr || stream->stream.finished();
}

const treadle_error* treadle_speech_stream_cancel(treadle_speech_stream* stream) {
  return guarded([&] { required(stream, "the stream")->stream.cancel(); });
}

void treadle_speech_stream_free(treadle_speech_stream* stream) {
  delete stream;
}
