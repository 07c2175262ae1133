#include <limits>

#include "server/api_error.h"
#include "server/conversation.h"
#include "server/request.h"
#include "server/routes.h"

namespace treadle {

void tokenize(const SharedCall& call) {
  const Field body = call->body();
  const Prompt prompt =
      body["messages"] ? Prompt(read_chat(*call)) : Prompt(*body["prompt"].required().string());
  if (const auto* text = std::get_if<std::string>(&prompt)) check_prompt_bytes(*call, "prompt", text->size());
  const std::vector<int32_t> tokens =
      call->model->tokenize(prompt, body["add_special_tokens"].boolean().value_or(true));
  call->respond(Json::object({{"tokens", Json::Array(tokens.begin(), tokens.end())},
                              {"count", tokens.size()},
                              {"max_model_len", call->model->info().context_size}}));
}

void detokenize(const SharedCall& call) {
  const Field body = call->body();
  // A tokenizer may have more tokens than its model, so the exact bound is left to it.
  const std::vector<int32_t> tokens =
      body["tokens"].required().token_ids(std::numeric_limits<int32_t>::max());
  const bool skip_special = body["skip_special_tokens"].boolean().value_or(false);
  try {
    call->respond(Json::object({{"prompt", call->model->detokenize(tokens, skip_special)}}));
  } catch (const Error& error) {
    throw ApiError(400, error.what(), "tokens");
  }
}

void tokenizer_info(const SharedCall& call) {
  const ModelInfo& info = call->model->info();
  const auto spelling = [&](int32_t token) {
    return token < 0 ? Json() : Json(call->model->detokenize({&token, 1}));
  };
  call->respond(Json::object({{"eos_token", spelling(info.eos_token)},
                              {"bos_token", spelling(info.bos_token)},
                              {"pad_token", spelling(info.pad_token)},
                              {"chat_template", info.has_chat_template ? Json(info.chat_template) : Json()},
                              {"vocab_size", info.vocabulary},
                              {"model_max_length", info.context_size}}));
}

}  // namespace treadle
