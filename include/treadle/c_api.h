#pragma once

// Treadle's C API. Its binary interface is stable: later releases only add functions, constants, and fields
// at the end of structs that have a `struct_size`. Names follow the C++ headers, which explain each setting.
//
// Errors    A function that can fail returns null on success, and otherwise an error. No exception leaves it,
//           and its results are then null.
// Input     Zero a struct, set `struct_size` to its size, and fill in what you need: zero always means the
//           default. Strings are UTF-8 and end in a zero byte. Everything is copied before the call returns,
//           except a callback's context.
// Results   Errors and other results are yours, with all that they point to. They depend on no model or
//           stream, and `treadle_free` releases them. Their `struct_size` tells which fields the library has.
// Threads   Any thread may call any function, and calls on one model may overlap. Only one thread at a time
//           may read a stream, and nothing may overlap with freeing a handle. A callback runs on the model's
//           own thread, holds up all of its requests, and may call only `treadle_stream_cancel` and the
//           functions under "Text".

// NOLINTBEGIN(modernize-use-using, readability-identifier-naming): this is C

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "treadle/export.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct treadle_model treadle_model;
typedef struct treadle_stream treadle_stream;
typedef struct treadle_speech_stream treadle_speech_stream;

// Values

/// In a result, `data` is never null and a zero byte follows it.
typedef struct treadle_bytes {
  const char* data;
  size_t size;
} treadle_bytes;

typedef struct treadle_ids {
  const int32_t* data;
  size_t size;
} treadle_ids;

typedef struct treadle_floats {
  const float* data;
  size_t size;
} treadle_floats;

typedef struct treadle_strings {
  const char* const* data;
  size_t size;
} treadle_strings;

/// For settings whose default is not zero: {true, 0.7f} sets one.
typedef struct treadle_optional_float {
  bool is_set;
  float value;
} treadle_optional_float;

typedef struct treadle_optional_int {
  bool is_set;
  int32_t value;
} treadle_optional_int;

typedef struct treadle_optional_uint64 {
  bool is_set;
  uint64_t value;
} treadle_optional_uint64;

enum {
  TREADLE_ERROR_INVALID_INPUT = 0,
  TREADLE_ERROR_CONTEXT_OVERFLOW = 1,
  TREADLE_ERROR_OUT_OF_MEMORY = 2,
  TREADLE_ERROR_UNAVAILABLE = 3,
  TREADLE_ERROR_INTERNAL = 4,
};

typedef struct treadle_error {
  int32_t kind;
  const char* message;  ///< One line that names the cause.
} treadle_error;

/// Releases an error or another result. Null is allowed, as it is wherever a handle is freed.
TREADLE_API void treadle_free(const void* result);

/// The library's release, such as "0.1.0". It is not to be freed.
TREADLE_API const char* treadle_version(void);

// Devices

typedef struct treadle_device_info {
  size_t struct_size;
  const char* name;
  const char* obstacle;  ///< Why it cannot be used; empty if it can.
  const char* description;
  treadle_strings kernel_sets;
  uint64_t total_bytes;
  uint64_t free_bytes;
} treadle_device_info;

/// `name` is "cpu", "cuda", or null for the device that loading would choose.
TREADLE_API const treadle_error* treadle_get_device_info(const char* name, const treadle_device_info** info);

// Models

typedef struct treadle_adapter {
  const char* name;
  const char* folder;
} treadle_adapter;

typedef struct treadle_load_options {
  size_t struct_size;
  const char* device;
  const char* kernels;
  int32_t threads;
  bool deterministic;

  const char* quantize_mode;
  int32_t quantize_bits;
  int32_t quantize_group_size;
  const treadle_adapter* adapters;
  size_t adapter_count;

  int32_t context_size;
  int32_t prefill_step_size;
  int32_t max_sequences;
  uint64_t memory_limit;
  treadle_optional_uint64 cache_limit;
  const char* cache_dir;
  uint64_t cache_dir_limit;

  const char* kv_quant_scheme;
  float kv_bits;
  int32_t kv_group_size;
  int32_t quantized_kv_start;
  int32_t rolling_kv_size;

  const char* chat_template;
  const char* fallback_chat_template;
  const char* tool_parser_type;

  const char* draft_model;
  const char* draft_kind;
  int32_t draft_tokens;
  int32_t draft_quantize_bits;

  treadle_optional_int max_media_items;
  uint64_t max_media_bytes;
  int64_t max_image_pixels;
  double max_audio_seconds;

  /// Runs on the loading thread. False stops the download, which a later call resumes.
  bool (*on_download)(void* context, const char* file, uint64_t done, uint64_t total);
  void* on_download_context;
} treadle_load_options;

/// `name` is a folder or a Hugging Face id, and `options` may be null.
TREADLE_API const treadle_error* treadle_load(const char* name, const treadle_load_options* options,
                                              treadle_model** model);
/// Cancels the model's requests. Their streams can still be read to the end, and must still be freed.
TREADLE_API void treadle_model_free(treadle_model* model);

typedef struct treadle_model_info {
  size_t struct_size;
  const char* name;
  const char* folder;
  const char* family;
  const char* device;
  const char* device_description;
  const char* chat_template;  ///< Empty if there is none, as are the next two.
  const char* tool_format;
  const char* draft_kind;
  treadle_strings adapters;
  treadle_strings generation_modes;
  treadle_ids end_tokens;
  int32_t bos_token;  ///< -1 if there is none, as are the next two.
  int32_t eos_token;
  int32_t pad_token;
  int32_t layers;
  int32_t width;
  int32_t vocabulary;
  int32_t trained_context;
  int32_t context_size;
  int32_t speech_rate;  ///< 0 for a model that writes text.
  int32_t frame_samples;
  int32_t frame_codes;
  bool takes_images;
  bool takes_audio;
  uint64_t parameters;
  uint64_t weight_bytes;
  uint64_t scratch_bytes;
  uint64_t cache_bytes_per_token;
} treadle_model_info;

TREADLE_API const treadle_error* treadle_get_model_info(const treadle_model* model,
                                                        const treadle_model_info** info);

// Memory

/// As of the latest step.
typedef struct treadle_stats {
  size_t struct_size;
  uint64_t active_bytes;
  uint64_t peak_bytes;
  uint64_t cached_bytes;
  uint64_t locked_bytes;
  uint64_t memory_limit;
  uint64_t cache_limit;
  int32_t running;
  int32_t waiting;
  uint64_t prompt_tokens;
  uint64_t cached_tokens;
  uint64_t generated_tokens;
} treadle_stats;

TREADLE_API const treadle_error* treadle_get_stats(const treadle_model* model, const treadle_stats** stats);
/// `previous` may be null.
TREADLE_API const treadle_error* treadle_set_memory_limit(treadle_model* model, uint64_t bytes,
                                                          uint64_t* previous);
TREADLE_API const treadle_error* treadle_set_cache_limit(treadle_model* model, uint64_t bytes,
                                                         uint64_t* previous);
TREADLE_API const treadle_error* treadle_set_locked_memory_limit(treadle_model* model, uint64_t bytes,
                                                                 uint64_t* previous);
TREADLE_API const treadle_error* treadle_reset_peak_memory(treadle_model* model);
TREADLE_API const treadle_error* treadle_clear_cache(treadle_model* model);

// Requests

enum { TREADLE_MEDIA_IMAGE = 0, TREADLE_MEDIA_AUDIO = 1 };

typedef struct treadle_media {
  int32_t kind;
  treadle_bytes file;  ///< Its contents.
} treadle_media;

enum {
  TREADLE_TOOLS_AUTOMATIC = 0,
  TREADLE_TOOLS_NONE = 1,
  TREADLE_TOOLS_REQUIRED = 2,
  TREADLE_TOOLS_NAMED = 3,
};

typedef struct treadle_chat {
  size_t struct_size;
  const char* messages;  ///< JSON in the shapes of OpenAI's chat API, as are the next two.
  const char* tools;
  const char* variables;
  /// One for each content part {"type": "image"} or {"type": "audio"} of the messages.
  const treadle_media* media;
  size_t media_count;
  bool no_generation_prompt;
  bool continue_final_message;

  bool single_tool_call;
  int32_t tool_choice;
  const char* tool_name;

  treadle_optional_int enable_reasoning;  ///< 1 or 0.
  treadle_optional_int reasoning_budget;
  bool keep_reasoning_in_text;
  const char* reasoning_effort;
  const char* reasoning_start_token;
  const char* reasoning_end_token;
} treadle_chat;

typedef struct treadle_diffusion {
  size_t struct_size;
  const char* generation_mode;
  const char* diffusion_sampler;
  treadle_optional_int block_length;
  treadle_optional_int max_denoising_steps;
  treadle_optional_float threshold;
  treadle_optional_float min_threshold;
  treadle_optional_float editing_threshold;
  treadle_optional_int num_to_transfer;
  treadle_optional_int max_transfer_per_step;
  treadle_optional_int max_post_steps;
  treadle_optional_int stability_steps;
  treadle_optional_int diffusion_min_canvas_length;
  treadle_optional_int diffusion_max_canvas_length;
  treadle_optional_int diffusion_full_canvas;  ///< 1 or 0.
} treadle_diffusion;

typedef struct treadle_logit_bias {
  int32_t token;
  float bias;
} treadle_logit_bias;

typedef struct treadle_request {
  size_t struct_size;
  /// The prompt is exactly one of these three.
  const char* text;
  treadle_ids tokens;
  const treadle_chat* chat;
  bool no_special_tokens;  ///< Adds no BOS or the like to `text`.

  bool prefill_only;
  bool ignore_eos;
  int32_t max_tokens;  ///< 0 for no limit.
  treadle_strings stop;
  treadle_ids extra_end_tokens;

  /// At most one of these four gives the answer a shape.
  const char* json_schema;
  const char* regex;
  treadle_strings choices;
  bool json_object;

  treadle_optional_float temperature;
  treadle_optional_int top_k;
  treadle_optional_float top_p;
  treadle_optional_float min_p;
  int32_t min_tokens_to_keep;
  float xtc_probability;
  treadle_optional_float xtc_threshold;
  treadle_optional_float repetition_penalty;
  float presence_penalty;
  float frequency_penalty;
  treadle_optional_int repetition_context_size;
  treadle_optional_int presence_context_size;
  treadle_optional_int frequency_context_size;
  const treadle_logit_bias* logit_bias;
  size_t logit_bias_count;
  treadle_optional_uint64 seed;
  const treadle_diffusion* diffusion;

  treadle_optional_int top_logprobs;
  bool score_prompt;
  bool report_blocks;
  bool no_cache;
  const char* adapter;
  const char* tenant;

  /// Sees, and may change, the raw logits for the token after `tokens`. False fails this request alone.
  bool (*on_logits)(void* context, const int32_t* tokens, size_t token_count, float* logits,
                    size_t vocabulary);
  void* on_logits_context;
} treadle_request;

// Text

TREADLE_API const treadle_error* treadle_tokenize(const treadle_model* model, const char* text, size_t size,
                                                  bool add_special_tokens, const treadle_ids** tokens);
TREADLE_API const treadle_error* treadle_tokenize_chat(const treadle_model* model, const treadle_chat* chat,
                                                       const treadle_ids** tokens);
TREADLE_API const treadle_error* treadle_apply_template(const treadle_model* model, const treadle_chat* chat,
                                                        const treadle_bytes** text);
TREADLE_API const treadle_error* treadle_detokenize(const treadle_model* model, const int32_t* tokens,
                                                    size_t count, bool skip_special_tokens,
                                                    const treadle_bytes** text);
/// What a token adds in the middle of a text, which may be part of a character.
TREADLE_API const treadle_error* treadle_token_bytes(const treadle_model* model, int32_t token,
                                                     const treadle_bytes** bytes);
/// Gives -1 if tokenizer.json has no such token.
TREADLE_API const treadle_error* treadle_token_id(const treadle_model* model, const char* spelling,
                                                  int32_t* token);

// Generating

typedef struct treadle_alternative {
  int32_t id;
  float logprob;
} treadle_alternative;

typedef struct treadle_token {
  int32_t id;
  float logprob;  ///< NaN without `top_logprobs`.
  const treadle_alternative* alternatives;
  size_t alternative_count;
} treadle_token;

/// In an event, a part of a call: only the first has the id and the name, and the arguments add up.
typedef struct treadle_tool_call {
  size_t index;
  const char* id;
  const char* name;
  treadle_bytes arguments;
  bool complete;
} treadle_tool_call;

typedef struct treadle_usage {
  size_t struct_size;
  int32_t prompt_tokens;
  int32_t cached_tokens;
  int32_t read_tokens;
  int32_t generated_tokens;
  int32_t reasoning_tokens;
  int32_t draft_rounds;
  int32_t drafted_tokens;
  int32_t accepted_drafts;
  double prompt_seconds;
  double generation_seconds;
  double prompt_rate;  ///< Tokens a second.
  double generation_rate;
} treadle_usage;

enum {
  TREADLE_FINISH_STOP = 0,
  TREADLE_FINISH_LENGTH = 1,
  TREADLE_FINISH_CANCELLED = 2,
  TREADLE_FINISH_FAILED = 3,
  TREADLE_FINISH_TOOL_CALLS = 4,
};

typedef struct treadle_reply {
  size_t struct_size;
  treadle_bytes text;
  treadle_bytes reasoning;
  const treadle_tool_call* tool_calls;
  size_t tool_call_count;
  const treadle_token* tokens;
  size_t token_count;
  const treadle_token* prompt_tokens;  ///< With `score_prompt`.
  size_t prompt_token_count;
  int32_t finish;
  const char* stop_string;
  const treadle_error* error;  ///< Null unless it failed; a part of the reply, not freed by itself.
  const treadle_usage* usage;
} treadle_reply;

/// Runs an array of requests as one batch, and fills `count` places of `replies`. If one is invalid, none
/// runs; one that fails later has the error in its reply.
TREADLE_API const treadle_error* treadle_generate(treadle_model* model, const treadle_request* requests,
                                                  size_t count, const treadle_reply** replies);
/// Only reads the prompts, and fills `count` places with the raw logits for the token after each.
TREADLE_API const treadle_error* treadle_next_logits(treadle_model* model, const treadle_request* requests,
                                                     size_t count, const treadle_floats** logits);

/// Later releases may add kinds; skip those that you do not know.
enum {
  TREADLE_EVENT_PROGRESS = 0,
  TREADLE_EVENT_PROMPT_TOKEN = 1,
  TREADLE_EVENT_TOKEN = 2,
  TREADLE_EVENT_END = 3,
  TREADLE_EVENT_BLOCK = 4,
};

typedef struct treadle_event {
  size_t struct_size;
  size_t index;  ///< The request's place in its array.
  int32_t kind;
  bool from_draft;
  treadle_token token;
  treadle_bytes text;  ///< New text of a token or the end, always valid UTF-8, as is the reasoning.
  treadle_bytes reasoning;
  const treadle_tool_call* tool_calls;
  size_t tool_call_count;
  treadle_ids block;
  int32_t finish;  ///< Of the end, as are the next two.
  const char* stop_string;
  const treadle_error* error;  ///< As in a reply.
  const treadle_usage* usage;
} treadle_event;

/// Starts an array of requests. Their events wait in the stream, so a slow reader holds up nobody.
TREADLE_API const treadle_error* treadle_stream_start(treadle_model* model, const treadle_request* requests,
                                                      size_t count, treadle_stream** stream);
/// Gives null once the stream is finished, or if the time runs out first. A negative time never does.
TREADLE_API const treadle_error* treadle_stream_next(treadle_stream* stream, int32_t timeout_ms,
                                                     const treadle_event** event);
/// Whether each request's end has been read.
TREADLE_API bool treadle_stream_finished(const treadle_stream* stream);
/// Also while another thread reads. The requests end after the current step, and their ends still come.
TREADLE_API const treadle_error* treadle_stream_cancel(treadle_stream* stream);
/// Cancels what is left. No callback of the stream runs once this has returned.
TREADLE_API void treadle_stream_free(treadle_stream* stream);

// Speech

typedef struct treadle_voice {
  const char* transcript;
  treadle_bytes audio;  ///< A file's contents, or else
  treadle_ids codes;    ///< what `treadle_encode_speech` made of them.
} treadle_voice;

typedef struct treadle_speech_request {
  size_t struct_size;
  const char* text;
  const treadle_voice* voices;
  size_t voice_count;
  treadle_optional_float temperature;
  treadle_optional_int top_k;
  treadle_optional_float top_p;
  treadle_optional_uint64 seed;
  int32_t max_frames;  ///< 0 for no limit.
  int32_t min_frames;
  bool no_cache;
  const char* adapter;
  const char* tenant;
  treadle_ids prompt_rows;
  treadle_ids forced_codes;
  /// Sees each step's logits: that of the end, then those of each code's values. False fails the request.
  bool (*on_logits)(void* context, int32_t frame, const float* logits, size_t count);
  void* on_logits_context;
} treadle_speech_request;

enum {
  TREADLE_SPEECH_NOT_YET = 0,
  TREADLE_SPEECH_STOP = 1,
  TREADLE_SPEECH_LENGTH = 2,
  TREADLE_SPEECH_STALLED = 3,
  TREADLE_SPEECH_CANCELLED = 4,
  TREADLE_SPEECH_FAILED = 5,
};

/// All of a request's sound, or the next piece of it.
typedef struct treadle_speech {
  size_t struct_size;
  treadle_floats samples;  ///< One channel at the model's `speech_rate`.
  treadle_ids codes;
  int32_t end;
  int32_t parts;
  int32_t finished_parts;
  int32_t stalled_parts;
  const treadle_error* error;  ///< As in a reply.
  const treadle_usage* usage;
} treadle_speech;

TREADLE_API const treadle_error* treadle_speak(treadle_model* model, const treadle_speech_request* request,
                                               const treadle_speech** speech);
TREADLE_API const treadle_error* treadle_encode_speech(treadle_model* model, const char* audio, size_t size,
                                                       const treadle_ids** codes);

/// These five are as those for text.
TREADLE_API const treadle_error* treadle_speech_stream_start(treadle_model* model,
                                                             const treadle_speech_request* request,
                                                             treadle_speech_stream** stream);
TREADLE_API const treadle_error* treadle_speech_stream_next(treadle_speech_stream* stream, int32_t timeout_ms,
                                                            const treadle_speech** piece);
TREADLE_API bool treadle_speech_stream_finished(const treadle_speech_stream* stream);
TREADLE_API const treadle_error* treadle_speech_stream_cancel(treadle_speech_stream* stream);
TREADLE_API void treadle_speech_stream_free(treadle_speech_stream* stream);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-use-using, readability-identifier-naming)
