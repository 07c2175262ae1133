#include "text/tokenizer.h"

#include <map>

#include "core/error.h"
#include "core/file.h"
#include "text/detokenizer.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/post_processor.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/token_finder.h"

namespace treadle {
namespace {

using tokenizer::Field;

/// A JSON file of the folder; null when the folder lacks it.
class Document {
 public:
  Document(const std::string& folder, std::string_view name)
      : path_(fmt::format("{}/{}", folder, name)),
        json_(path_exists(path_) ? read_json_file(path_) : Json()) {}

  Field root() const { return {json_, path_}; }
  bool has(std::string_view key) const { return json_.find(key) != nullptr; }

 private:
  std::string path_;
  Json json_;
};

}  // namespace

struct Tokenizer::Parts {
  Parts(const tokenizer::TokenizerFile& file, const Field& config, const Field& special_map)
      : model(file),
        added(file.root()["added_tokens"], config, special_map, model.vocabulary()),
        normalizer(file.root()["normalizer"]),
        raw_finder(added, normalizer, false),
        normalized_finder(added, normalizer, true),
        pre_tokenizer(file.root()["pre_tokenizer"]),
        decoder(file.root()["decoder"]),
        added_by_id(index_by_id(added)),
        bytes(decode_each_token()),
        post_processor(file.root()["post_processor"], bytes.size()),
        control(bytes.size()) {
    for (const auto& [id, token] : added_by_id) control[id] = token->is_control();
  }

  static std::map<int32_t, const tokenizer::AddedToken*> index_by_id(const tokenizer::AddedTokens& tokens) {
    std::map<int32_t, const tokenizer::AddedToken*> index;
    for (const auto& [content, token] : tokens.by_content()) index[token.id] = &token;
    return index;
  }

  std::string decode_token(int32_t id, bool opens_text) const {
    const auto found = added_by_id.find(id);
    const std::string spelling = found != added_by_id.end() ? found->second->spelling(normalizer)
                                                            : std::string(model.vocabulary().tokens()[id]);
    return spelling.empty() ? "" : decoder.bytes_of(spelling, opens_text);
  }

  tokenizer::StringTable decode_each_token() const {
    const int32_t added_end = added_by_id.empty() ? 0 : added_by_id.rbegin()->first + 1;
    const int32_t end = std::max(model.vocabulary().tokens().size(), added_end);
    tokenizer::StringTable table;
    for (int32_t id = 0; id < end; ++id) table.set(id, decode_token(id, false));
    table.shrink_to_fit();
    return table;
  }

  tokenizer::Bpe model;
  tokenizer::AddedTokens added;
  tokenizer::Normalizer normalizer;
  tokenizer::TokenFinder raw_finder;
  tokenizer::TokenFinder normalized_finder;
  tokenizer::PreTokenizer pre_tokenizer;
  tokenizer::Decoder decoder;
  std::map<int32_t, const tokenizer::AddedToken*> added_by_id;
  tokenizer::StringTable bytes;
  tokenizer::PostProcessor post_processor;
  std::vector<bool> control;
  std::optional<int32_t> bos_id;
  std::optional<int32_t> eos_id;
  std::optional<int32_t> pad_id;
};

Tokenizer Tokenizer::load(const std::string& folder) {
  const std::string path = folder + "/tokenizer.json";
  if (!path_exists(path)) {
    fail("{} has no tokenizer.json; copy it from the original model, or save one with transformers", folder);
  }
  const tokenizer::TokenizerFile file(path);
  const Document config(folder, "tokenizer_config.json");
  const Document special_map(folder, "special_tokens_map.json");
  auto parts = std::make_unique<Parts>(file, config.root(), special_map.root());

  // For a role that no tokenizer file mentions, as with GPT-2, transformers has a default in its code. The
  // model's configuration holds the same token.
  const auto id_for = [&](const std::string& role) -> std::optional<int32_t> {
    if (config.has(role) || special_map.has(role)) return parts->added.with_role(role);
    const Document model_config(folder, "config.json");
    const Json id = model_config.root().json()[role + "_id"];
    if (!id.is_integer() || id.as_integer() < 0 || id.as_integer() >= parts->bytes.size())
      return std::nullopt;
    return static_cast<int32_t>(id.as_integer());
  };
  parts->bos_id = id_for("bos_token");
  parts->eos_id = id_for("eos_token");
  parts->pad_id = id_for("pad_token");
  return Tokenizer(std::move(parts));
}

Tokenizer::Tokenizer(std::unique_ptr<const Parts> parts) : parts_(std::move(parts)) {}
Tokenizer::Tokenizer(Tokenizer&& other) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&& other) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<int32_t> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  return encode(MarkedText{std::string(text)}, add_special_tokens);
}

std::vector<int32_t> Tokenizer::encode(const MarkedText& text, bool add_special_tokens) const {
  const MarkedText valid = tokenizer::repair(text);
  // A control token that is also in the model's vocabulary must not come back by way of merges.
  const std::vector<bool> none;
  tokenizer::Bpe::Encoder encoder(parts_->model, valid.untrusted.empty() ? none : parts_->control);
  std::vector<int32_t> ids;
  const auto add_word = [&](tokenizer::Piece word) { encoder.append_ids(word.text, ids); };

  parts_->raw_finder.split(valid, ids, [&](size_t offset, size_t limit) {
    const MarkedText normal = parts_->normalizer.normalize(tokenizer::slice(valid, offset, limit));
    parts_->normalized_finder.split(normal, ids, [&](size_t begin, size_t end) {
      const std::string_view piece = std::string_view(normal.text).substr(begin, end - begin);
      parts_->pre_tokenizer.split({piece, offset == 0 && begin == 0}, add_word);
    });
  });
  if (add_special_tokens) parts_->post_processor.add_special_tokens(ids);
  return ids;
}

std::string Tokenizer::decode(std::span<const int32_t> ids, bool skip_special) const {
  Detokenizer stream(*this, false);
  std::string text;
  for (const int32_t id : ids) {
    if (!skip_special || !is_special(id)) text += stream.push(id);
  }
  return text + stream.finish();
}

std::string_view Tokenizer::bytes_of(int32_t id) const {
  return parts_->bytes[id];
}

std::string Tokenizer::opening_bytes_of(int32_t id) const {
  return parts_->decode_token(id, true);
}

std::optional<int32_t> Tokenizer::id_of(std::string_view token) const {
  const auto& added = parts_->added.by_content();
  const auto found = added.find(token);
  return found != added.end() ? found->second.id : parts_->model.vocabulary().find(token);
}

bool Tokenizer::is_special(int32_t id) const {
  const auto found = parts_->added_by_id.find(id);
  return found != parts_->added_by_id.end() && found->second->special;
}

int32_t Tokenizer::size() const {
  return parts_->bytes.size();
}

std::optional<int32_t> Tokenizer::bos_id() const {
  return parts_->bos_id;
}

std::optional<int32_t> Tokenizer::eos_id() const {
  return parts_->eos_id;
}

std::optional<int32_t> Tokenizer::pad_id() const {
  return parts_->pad_id;
}

}  // namespace treadle
