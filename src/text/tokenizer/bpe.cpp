#include "text/tokenizer/bpe.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/utf8.h"

namespace treadle::tokenizer {
namespace {

constexpr int32_t kNone = -1;

/// Old files leave out the type; only BPE has merges.
const TokenizerFile& checked_for_bpe(const TokenizerFile& file) {
  const Field model = file.root()["model"];
  const bool typed = !model["type"].is_null() || model["merges"].is_null();
  if (typed && model.type() != "BPE") model.reject_type();
  const Field dropout = model["dropout"];
  if (!dropout.is_null() && dropout.json() != Json(0)) dropout.reject("makes the ids random; set it to null");
  if (!model["merges"].json().is_array()) model["merges"].reject("expected an array");
  return file;
}

}  // namespace

Bpe::Bpe(const TokenizerFile& file) : vocabulary_(checked_for_bpe(file)) {
  const Field model = file.root()["model"];
  inner_prefix_ = model["continuing_subword_prefix"].string_or("");
  final_suffix_ = model["end_of_word_suffix"].string_or("");
  fuse_unknown_ = model["fuse_unk"].bool_or(false);
  ignore_merges_ = model["ignore_merges"].bool_or(false);
  read_merges(file);
  // Some byte-level files, which never need it, name an unknown token that they lack.
  if (const Field unknown = model["unk_token"]; !unknown.is_null())
    unknown_id_ = vocabulary_.find(unknown.string());
  if (model["byte_fallback"].bool_or(false)) {
    for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
      byte_ids_[byte] = vocabulary_.find(fmt::format("<0x{:02X}>", byte));
    }
  }
}

void Bpe::read_merges(const TokenizerFile& file) {
  merges_.resize(file.merges().size() * 3 / 2 + 1);
  std::string joined;
  for (size_t rank = 0; rank < file.merges().size(); ++rank) {
    const auto id_of = [&](std::string_view token) {
      if (const auto id = vocabulary_.find(token)) return *id;
      file.root()["model"][fmt::format("merges[{}]", rank)].reject(Json(token).dump() +
                                                                   " is not in the vocabulary");
    };
    const auto [left, right] = file.merges()[rank];
    joined.assign(left).append(right.substr(std::min(inner_prefix_.size(), right.size())));
    const Merge merge{id_of(left), id_of(right), static_cast<int32_t>(rank), id_of(joined)};
    merges_[locate(merge.left, merge.right)] = merge;
  }
}

size_t Bpe::locate(int32_t left, int32_t right) const {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const uint64_t pair = static_cast<uint64_t>(left) << 24 | static_cast<uint64_t>(right);
  size_t at = ((pair * kGoldenRatio) >> 32) * merges_.size() >> 32;
  while (merges_[at].left != kNone && (merges_[at].left != left || merges_[at].right != right)) {
    if (++at == merges_.size()) at = 0;
  }
  return at;
}

void Bpe::Encoder::append_ids(std::string_view word, std::vector<int32_t>& ids) {
  if (model_.ignore_merges_) {
    if (const auto id = model_.vocabulary_.find(word); id && !is_barred(*id)) return ids.push_back(*id);
  }
  symbols_.clear();
  add_characters(word);
  if (symbols_.empty()) return;
  symbols_.back().next = kNone;
  merge_all();
  for (int32_t at = 0; at != kNone; at = symbols_[at].next) ids.push_back(symbols_[at].id);
}

void Bpe::Encoder::add_symbol(int32_t id) {
  const auto index = static_cast<int32_t>(symbols_.size());
  symbols_.push_back({id, index - 1, index + 1});
}

bool Bpe::Encoder::add_bytes(std::string_view character) {
  const auto id_of = [&](char byte) { return model_.byte_ids_[static_cast<unsigned char>(byte)]; };
  if (!std::ranges::all_of(character, [&](char byte) { return id_of(byte).has_value(); })) return false;
  for (const char byte : character) add_symbol(*id_of(byte));
  return true;
}

/// A character that has no token, no bytes and no unknown token to stand for it is dropped.
void Bpe::Encoder::add_characters(std::string_view word) {
  const bool has_affixes = !model_.inner_prefix_.empty() || !model_.final_suffix_.empty();
  std::string affixed;
  bool unknown_waits = false;
  const auto flush_unknown = [&] {
    if (std::exchange(unknown_waits, false)) add_symbol(*model_.unknown_id_);
  };
  for (size_t at = 0; at < word.size();) {
    std::string_view character = word.substr(at, decode_utf8(word.substr(at)).length);
    const bool first = at == 0;
    at += character.size();
    if (has_affixes) {
      affixed.assign(first ? "" : model_.inner_prefix_).append(character);
      if (at == word.size()) affixed += model_.final_suffix_;
      character = affixed;
    }
    if (const auto id = model_.vocabulary_.find(character)) {
      flush_unknown();
      add_symbol(*id);
    } else if (!add_bytes(character) && model_.unknown_id_) {
      if (!model_.fuse_unknown_) flush_unknown();
      unknown_waits = true;
    }
  }
  flush_unknown();
}

std::optional<Bpe::Encoder::Candidate> Bpe::Encoder::candidate_at(int32_t left) const {
  if (left == kNone || symbols_[left].next == kNone) return std::nullopt;
  const Merge& merge = model_.merges_[model_.locate(symbols_[left].id, symbols_[symbols_[left].next].id)];
  if (merge.merged == kNone || is_barred(merge.merged)) return std::nullopt;
  return Candidate{merge.rank, left, merge.merged};
}

void Bpe::Encoder::consider(int32_t left) {
  if (const auto candidate = candidate_at(left)) {
    heap_.push_back(*candidate);
    std::push_heap(heap_.begin(), heap_.end(), std::greater());
  }
}

void Bpe::Encoder::merge_all() {
  for (int32_t left = 0; left < std::ssize(symbols_); ++left) consider(left);
  while (!heap_.empty()) {
    std::pop_heap(heap_.begin(), heap_.end(), std::greater());
    const Candidate best = heap_.back();
    heap_.pop_back();
    const auto current = candidate_at(best.left);
    if (!current || current->merged != best.merged) continue;  // an earlier merge took one of the pair

    Symbol& left = symbols_[best.left];
    left.id = best.merged;
    left.next = std::exchange(symbols_[left.next].next, kNone);
    if (left.next != kNone) symbols_[left.next].previous = best.left;
    consider(left.previous);
    consider(best.left);
  }
}

}  // namespace treadle::tokenizer
