#pragma once

#include "server/api_error.h"
#include "server/call.h"

namespace treadle {

/// The figures of a whole request.
struct Totals {
  Usage usage;  ///< A prompt counts once, however many choices it has. Times are those of the slowest choice.
  double decode_rate = 0;  ///< Tokens a second over all choices, after the first of each.
  size_t peak_bytes = 0;
};

/// Puts the engine's events into one protocol's words. Choice c of prompt p has the index p * choices + c.
class Responder {
 public:
  virtual ~Responder() = default;

  /// The body of an answer that is not streamed.
  virtual Json whole(std::span<const Reply> replies, const Totals& totals) = 0;

  /// Each of these gives the next server-sent events of a stream, or nothing.
  virtual std::string open() = 0;
  virtual std::string event(const Event& event) = 0;
  virtual std::string keep_alive(const Usage& latest) = 0;
  virtual std::string close(const Totals& totals) = 0;
  virtual std::string fail(const ApiError& error) = 0;
};

/// What a protocol makes of a request's body.
struct Order {
  Request settings;  ///< Everything but the prompt.
  std::vector<Prompt> prompts;
  std::string prompt_field;  ///< Blamed for a prompt that cannot be used.
  int choices = 1;           ///< For each prompt.
  bool stream = false;
  std::unique_ptr<Responder> responder;
};

/// Submits an order to the call's model, or throws before anything is queued or sent. The answer then
/// follows by itself, and a disconnect or a timeout cancels the work. Not for the I/O thread.
void generate(const SharedCall& call, Order order);

std::string_view finish_name(Finish finish);

}  // namespace treadle
