#pragma once

#include "server/call.h"

namespace treadle {

// Each route answers its call or throws. The table in server.cpp says on which thread it runs.

void chat_completions(const SharedCall& call);
void completions(const SharedCall& call);
void apply_template(const SharedCall& call);

void create_response(const SharedCall& call);
void show_response(const SharedCall& call);
void delete_response(const SharedCall& call);

void create_message(const SharedCall& call);
void count_message_tokens(const SharedCall& call);

void create_speech(const SharedCall& call);
void list_speech_voices(const SharedCall& call);

void tokenize(const SharedCall& call);
void detokenize(const SharedCall& call);
void tokenizer_info(const SharedCall& call);

void list_models(const SharedCall& call);
void show_model(const SharedCall& call);
void health(const SharedCall& call);
void metrics(const SharedCall& call);
void cache_stats(const SharedCall& call);
void reset_cache(const SharedCall& call);
void reset_peak_memory(const SharedCall& call);
void unload(const SharedCall& call);

}  // namespace treadle
