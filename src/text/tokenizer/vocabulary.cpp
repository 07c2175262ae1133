#include "text/tokenizer/vocabulary.h"

#include <fmt/core.h>

#include <bit>

namespace treadle::tokenizer {
namespace {

uint32_t hash_of(std::string_view token) {
  return static_cast<uint32_t>(std::hash<std::string_view>()(token));
}

}  // namespace

void StringTable::set(int32_t id, std::string_view text) {
  if (id >= size()) entries_.resize(id + 1);
  entries_[id] = {static_cast<uint32_t>(bytes_.size()), static_cast<uint32_t>(text.size())};
  bytes_ += text;
}

void StringTable::shrink_to_fit() {
  bytes_.shrink_to_fit();
  entries_.shrink_to_fit();
}

Vocabulary::Vocabulary(const TokenizerFile& file) : count_(static_cast<int32_t>(file.vocab().size())) {
  const Field vocab = file.root()["model"]["vocab"];
  if (file.vocab().empty()) vocab.reject("expected an object that gives the id of each token");
  slots_.resize(std::bit_ceil(file.vocab().size() * 3 / 2 + 1));
  for (const auto& [token, id] : file.vocab()) {
    if (!tokens_[id].empty()) {
      vocab.reject(
          fmt::format("{} and {} both have id {}", Json(tokens_[id]).dump(), Json(token).dump(), id));
    }
    tokens_.set(id, token);
    const uint32_t hash = hash_of(token);
    slots_[locate(token, hash)] = {hash, id};
  }
  tokens_.shrink_to_fit();
}

size_t Vocabulary::locate(std::string_view token, uint32_t hash) const {
  const size_t mask = slots_.size() - 1;
  size_t at = hash & mask;
  while (slots_[at].id >= 0 && (slots_[at].hash != hash || tokens_[slots_[at].id] != token))
    at = (at + 1) & mask;
  return at;
}

std::optional<int32_t> Vocabulary::find(std::string_view token) const {
  const int32_t id = slots_[locate(token, hash_of(token))].id;
  return id >= 0 ? std::optional(id) : std::nullopt;
}

}  // namespace treadle::tokenizer
