#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "treadle/event.h"
#include "treadle/info.h"
#include "treadle/options.h"
#include "treadle/request.h"

namespace treadle {

struct Speech;
struct SpeechRequest;

/// Requests that are under way. Dropping this object does not stop them, and it may outlive its model.
class TREADLE_API Generation {
 public:
  struct TREADLE_PRIVATE State;

  Generation() = default;
  explicit Generation(std::shared_ptr<State> state) : state_(std::move(state)) {}

  /// Ends the requests after the current step, from any thread. What they have computed stays cached.
  void cancel() const;

 private:
  std::shared_ptr<State> state_;
};

/// A loaded model and the thread that runs its requests, all in one batch. Any thread may call any function,
/// though not from within a handler that runs on the engine's thread unless the function says so.
class TREADLE_API Model {
 public:
  struct TREADLE_PRIVATE State;

  /// `name` is a folder, or a Hugging Face id that is downloaded if it is not in the cache.
  static Model load(const std::string& name, const LoadOptions& options = {});
  /// Checks a model and tells what loading it would give and take, without reading its weights.
  static ModelInfo inspect(const std::string& name, const LoadOptions& options = {});

  TREADLE_PRIVATE explicit Model(std::unique_ptr<State> state);
  Model(Model&& other) noexcept;
  Model& operator=(Model&& other) noexcept;
  /// Cancels the requests that are left, and waits for their last events.
  ~Model();

  const ModelInfo& info() const;

  /// Throws what `submit` would throw for this request, without running it.
  void check(const Request& request) const;
  /// Queues all of the requests or, if one is invalid, throws and queues none. `on_event` runs on the
  /// engine's thread and must be quick; it may submit and cancel. If it throws, that event's request fails.
  Generation submit(std::vector<Request> requests, std::function<void(const Event&)> on_event);
  /// Waits for the replies. `on_event` runs on the calling thread, and cancels them by returning false.
  std::vector<Reply> generate_batch(std::vector<Request> requests,
                                    const std::function<bool(const Event&)>& on_event = {});
  /// The same for one request, whose failure is thrown.
  Reply generate(Request request, const std::function<bool(const Event&)>& on_event = {});
  /// Reads the prompts as one batch, and returns the raw logits for the token after each.
  std::vector<std::vector<float>> next_logits(std::vector<Request> requests);

  /// For speech models; treadle/speech.h has the types. Throws if the request is invalid, and returns once
  /// its voices are encoded. `on_piece` runs on the engine's thread and must be quick; it may cancel.
  Generation submit_speech(const SpeechRequest& request, std::function<void(const Speech&)> on_piece);
  /// Waits for the whole, and throws its failure. If there is an `on_piece`, the samples and codes go to it
  /// instead, on the calling thread; it cancels by returning false.
  Speech speak(const SpeechRequest& request, const std::function<bool(const Speech&)>& on_piece = {});
  /// The codes of an audio file's contents, [frame][code].
  std::vector<int32_t> encode_speech(std::string_view audio);

  std::vector<int32_t> tokenize(const Prompt& prompt, bool add_special_tokens = true) const;
  std::string detokenize(std::span<const int32_t> tokens, bool skip_special_tokens = false) const;
  /// What a token adds in the middle of a text, which may be part of a character.
  std::string token_bytes(int32_t token) const;
  /// Looks up a token as tokenizer.json spells it.
  std::optional<int32_t> token_id(std::string_view spelling) const;
  std::string apply_template(const Chat& chat) const;

  /// Reads a request's prompt and writes its cache to a file, with a note of the caller's.
  void save_prompt_cache(const std::string& path, Request request, const std::string& note = {});
  /// Puts such a file into the prefix cache. Returns false if it was computed by other kernels or with other
  /// settings; the prompt is then read again when it comes. A file of another model is an error.
  bool load_prompt_cache(const std::string& path);
  static std::string prompt_cache_note(const std::string& path);

  /// Never waits for a step.
  ModelStats stats() const;
  /// These wait for the current step. The setters return the previous limit.
  size_t set_memory_limit(size_t bytes);
  size_t set_cache_limit(size_t bytes);
  /// Keeps so much of the model out of swap, weights first; 0 at first. A GPU's memory is never swapped.
  size_t set_locked_memory_limit(size_t bytes);
  void reset_peak_memory();
  void clear_cache();

 private:
  friend State& state_of(Model& model);

  std::unique_ptr<State> state_;
};

}  // namespace treadle
