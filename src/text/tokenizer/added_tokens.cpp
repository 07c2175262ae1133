#include "text/tokenizer/added_tokens.h"

#include <algorithm>
#include <vector>

namespace treadle::tokenizer {
namespace {

/// An entry is an object or, in the configuration files, just the text.
AddedToken read_token(const Field& entry, bool special) {
  if (entry.json().is_string()) return {.content = entry.string(), .special = special};
  special = special || entry["special"].bool_or(false);
  return {.content = entry["content"].string(),
          .special = special,
          .normalized = entry["normalized"].bool_or(!special),
          .single_word = entry["single_word"].bool_or(false),
          .lstrip = entry["lstrip"].bool_or(false),
          .rstrip = entry["rstrip"].bool_or(false)};
}

/// The values of an object whose keys are ids, in the order of those ids.
std::vector<Field> in_id_order(const Field& tokens) {
  if (tokens.is_null()) return {};
  std::map<std::pair<size_t, std::string_view>, Field> ordered;
  for (const auto& [id, token] : tokens.members()) ordered.try_emplace({id.size(), id}, tokens[id]);
  std::vector<Field> result;
  for (const auto& [id, token] : ordered) result.push_back(token);
  return result;
}

/// The keys such as "bos_token" that hold a token in either document, the standard ones first.
std::vector<std::string> roles_in(const Field& config, const Field& special_map) {
  std::vector<std::string> roles = {"bos_token", "eos_token", "unk_token", "sep_token",
                                    "pad_token", "cls_token", "mask_token"};
  for (const Field* document : {&config, &special_map}) {
    if (document->is_null()) continue;
    for (const auto& [key, value] : document->members()) {
      if (key.ends_with("_token") && (value.is_string() || value["content"].is_string()))
        roles.push_back(key);
    }
  }
  return roles;
}

}  // namespace

bool AddedToken::is_control() const {
  const auto enclosed = [&](std::string_view open, std::string_view close) {
    return content.starts_with(open) && content.ends_with(close);
  };
  return special || enclosed("<|", "|>") || enclosed("<｜", "｜>");
}

std::string AddedToken::spelling(const Normalizer& normalizer) const {
  return normalized ? normalizer.normalize({content}).text : content;
}

AddedTokens::AddedTokens(const Field& listed, const Field& config, const Field& special_map,
                         const Vocabulary& vocabulary)
    : next_id_(vocabulary.count()) {
  for (const Field& entry : listed.items()) add(read_token(entry, false), vocabulary);
  const Field configured = config["added_tokens_decoder"];
  for (const Field& entry : in_id_order(configured)) add(read_token(entry, false), vocabulary);

  // special_tokens_map.json has the last word only in folders older than added_tokens_decoder.
  const Field& preferred = configured.is_null() ? special_map : config;
  const Field& other = configured.is_null() ? config : special_map;
  const auto setting = [&](std::string_view key) {
    return (preferred.json().find(key) != nullptr ? preferred : other)[key];
  };

  for (const std::string& role : roles_in(config, special_map)) add_special(setting(role), role, vocabulary);
  for (const std::string_view key : {"additional_special_tokens", "extra_special_tokens"}) {
    const Field extras = setting(key);
    if (extras.json().is_object()) {
      for (const auto& [role, token] : extras.members()) add_special(extras[role], role, vocabulary);
      continue;
    }
    for (const Field& entry : extras.items()) {
      AddedToken token = read_token(entry, true);
      if (!by_content_.contains(token.content)) add(std::move(token), vocabulary);
    }
  }
}

/// As in `tokenizers`, ids follow from the order of the tokens and not from the numbers written beside them.
void AddedTokens::add(AddedToken token, const Vocabulary& vocabulary) {
  if (token.content.empty()) return;
  const auto known = by_content_.find(token.content);
  token.id =
      known != by_content_.end() ? known->second.id : vocabulary.find(token.content).value_or(next_id_);
  next_id_ = std::max(next_id_, token.id + 1);
  by_content_[token.content] = token;
}

void AddedTokens::add_special(const Field& entry, const std::string& role, const Vocabulary& vocabulary) {
  if (entry.is_null()) return;
  const AddedToken token = read_token(entry, true);
  if (token.content.empty()) return;
  if (!by_content_.contains(token.content)) add(token, vocabulary);
  AddedToken& added = by_content_.at(token.content);
  added.special = true;
  roles_[role] = added.id;
}

std::optional<int32_t> AddedTokens::with_role(const std::string& role) const {
  const auto found = roles_.find(role);
  return found != roles_.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace treadle::tokenizer
