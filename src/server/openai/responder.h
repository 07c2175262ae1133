#pragma once

#include "server/generation.h"

namespace treadle {

/// What chat and plain completions have in common: the envelope around the choices, and a stream's framing.
class OpenAiResponder : public Responder {
 public:
  struct Names {
    std::string_view id_prefix;
    std::string_view whole;  ///< The values of `object`.
    std::string_view chunk;
  };

  OpenAiResponder(const Call& call, const Names& names);

  Json whole(std::span<const Reply> replies, const Totals& totals) final;
  std::string keep_alive(const Usage& latest) final;
  std::string close(const Totals& totals) final;
  std::string fail(const ApiError& error) final;

 protected:
  virtual Json whole_choice(size_t index, const Reply& reply) = 0;

  /// `key` names the content: "message", "delta" or "text".
  static Json choice(size_t index, std::string_view key, Json content, Json logprobs,
                     std::optional<Finish> finish = {});
  /// A server-sent event with one choice. A choice's last one carries its timings.
  std::string chunk(const Json& choice, const Usage* final_usage = nullptr) const;

  const Model& model() const { return model_; }

 private:
  Json envelope(std::string_view object) const;

  const Model& model_;
  Names names_;
  std::string id_;
  std::string model_name_;
  int64_t created_;
  bool include_usage_;
  std::string chunk_start_;  // What all chunks share, written once.
};

/// JSON has no infinity, so a token that cannot occur gets OpenAI's stand-in.
Json logprob_json(float logprob);

}  // namespace treadle
