#include "api/model_state.h"
#include "api/speech/clips.h"
#include "backend/memory_ops.h"
#include "core/error.h"
#include "core/system.h"

namespace treadle {

const TextCodec& Model::State::codec() const {
  if (!text) fail("{} has random weights and no tokenizer; it takes token ids only", info.name);
  return *text;
}

const MediaCodec& Model::State::media_codec() const {
  if (!media) fail("{} takes no images or audio clips", info.name);
  return *media;
}

int Model::State::longest_sequence(int overhang) const {
  const size_t capacity = worker->snapshot().cache_capacity;
  const auto fits = [&](int tokens) {
    return network->cache.bytes_for(tokens + overhang, settings.scheduler.step_rows + 2 * overhang) <=
           capacity;
  };
  int longest = 0;
  for (int stride = 1 << 28; stride > 0; stride /= 2) {
    if (longest + stride <= info.context_size && fits(longest + stride)) longest += stride;
  }
  return longest;
}

Model::Model(std::unique_ptr<State> state) : state_(std::move(state)) {}
Model::Model(Model&& other) noexcept = default;
Model& Model::operator=(Model&& other) noexcept = default;
Model::~Model() = default;

const ModelInfo& Model::info() const {
  return state_->info;
}

std::vector<int32_t> Model::tokenize(const Prompt& prompt, bool add_special_tokens) const {
  if (const Chat* chat = chat_with_media(prompt)) return state_->media_codec().tokenize(*chat);
  return state_->codec().encode(prompt, add_special_tokens);
}

std::string Model::detokenize(std::span<const int32_t> tokens, bool skip_special_tokens) const {
  const Tokenizer& tokenizer = state_->codec().tokenizer();
  const int size = std::max(tokenizer.size(), state_->info.vocabulary);
  for (const int32_t token : tokens) {
    if (token < 0 || token >= size) fail("tokens has the id {}, but ids run from 0 to {}", token, size - 1);
  }
  return tokenizer.decode(tokens, skip_special_tokens);
}

std::string Model::token_bytes(int32_t token) const {
  return std::string(state_->codec().tokenizer().bytes_of(token));
}

std::optional<int32_t> Model::token_id(std::string_view spelling) const {
  return state_->codec().tokenizer().id_of(spelling);
}

std::string Model::apply_template(const Chat& chat) const {
  return state_->codec().render(chat).text;
}

ModelStats Model::stats() const {
  ModelStats stats = state_->worker->snapshot().stats;
  stats.longest_sequence = state_->longest_sequence();
  stats.locked_bytes = state_->backend->ops<MemoryOps>().locked_bytes();
  return stats;
}

size_t Model::set_memory_limit(size_t bytes) {
  if (bytes < state_->settings.memory.fixed) {
    fail(ErrorKind::out_of_memory, "a memory limit of {} is below the {} that weights and scratch take",
         format_bytes(bytes), format_bytes(state_->settings.memory.fixed));
  }
  state_->worker->call([&](Engine& engine) {
    MemoryLimits limits = engine.cache().limits();
    std::swap(limits.total, bytes);
    engine.cache().set_limits(limits);
  });
  return bytes;
}

size_t Model::set_cache_limit(size_t bytes) {
  state_->worker->call([&](Engine& engine) {
    MemoryLimits limits = engine.cache().limits();
    std::swap(limits.cached, bytes);
    engine.cache().set_limits(limits);
  });
  return bytes;
}

size_t Model::set_locked_memory_limit(size_t bytes) {
  state_->worker->call([&](Engine&) {
    state_->backend->ops<MemoryOps>().lock_up_to(bytes);
    std::swap(state_->locked_memory_limit, bytes);
  });
  return bytes;
}

void Model::reset_peak_memory() {
  state_->worker->call([&](Engine&) { state_->backend->reset_peak(); });
}

void Model::clear_cache() {
  if (state_->clips) state_->clips->forget();
  state_->worker->call([](Engine& engine) { engine.cache().clear(); });
}

}  // namespace treadle
