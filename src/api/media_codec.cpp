#include "api/media_codec.h"

#include <openssl/evp.h>

#include <algorithm>

#include "core/error.h"
#include "engine/job.h"

namespace treadle {
namespace {

constexpr Media::Kind kKinds[] = {Media::Kind::image, Media::Kind::audio};
constexpr size_t kRememberedItems = 1 << 14;
constexpr std::string_view kWordJoiner = "\u2060";

std::string_view plural_of(Media::Kind kind) {
  return kind == Media::Kind::image ? "images" : "audio clips";
}

std::string name_of(std::span<const Media> media, size_t index) {
  return media[index].name.empty() ? fmt::format("media[{}]", index) : media[index].name;
}

template <typename Call>
auto naming(const std::string& name, const Call& call) {
  try {
    return call();
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", name, error.what());
  }
}

/// Cryptographic, or one user could make a file that stands for another's in the cache.
PromptItem::Digest digest_of(std::initializer_list<std::string_view> parts) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!context || EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr) != 1)
    fail(ErrorKind::internal, "OpenSSL cannot compute SHA-256");
  for (const std::string_view part : parts) EVP_DigestUpdate(context.get(), part.data(), part.size());
  PromptItem::Digest digest;
  EVP_DigestFinal_ex(context.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return digest;
}

/// The first place from `from` on where the template itself wrote the word.
size_t find_trusted(const MarkedText& prompt, std::string_view word, size_t from) {
  for (size_t at = prompt.text.find(word, from); at != std::string::npos;
       at = prompt.text.find(word, at + 1)) {
    const auto next = std::ranges::upper_bound(prompt.untrusted, at, {}, &MarkedText::Range::end);
    if (next == prompt.untrusted.end() || next->begin >= at + word.size()) return at;
  }
  return std::string::npos;
}

void replace_trusted(MarkedText& prompt, size_t at, size_t size, std::string_view replacement) {
  prompt.text.replace(at, size, replacement);
  for (MarkedText::Range& range : prompt.untrusted) {
    if (range.begin > at)
      range = {range.begin - size + replacement.size(), range.end - size + replacement.size()};
  }
}

}  // namespace

MediaCodec::MediaCodec(const TextCodec& text, const Encoders& encoders, const MediaLimits& limits,
                       std::string model_name, std::string settings)
    : text_(text),
      encoders_(encoders),
      limits_(limits),
      model_name_(std::move(model_name)),
      settings_(std::move(settings)) {}

std::vector<int32_t> MediaCodec::tokenize(const Chat& chat) const {
  const Layouts layouts = layouts_of(chat);
  return expand(defused(chat), chat.media, layouts, true);
}

void MediaCodec::lay_out(const Chat& chat, bool with_resume_points, Job& job) const {
  const Layouts layouts = layouts_of(chat);
  const Chat safe = defused(chat);
  job.prompt = expand(safe, chat.media, layouts, true);
  if (with_resume_points) {
    job.resume_points = TextCodec::resume_points(
        safe, job.prompt, [&](const Chat& start) { return expand(start, chat.media, layouts, false); });
  }
  std::vector<PromptItem> items;
  for (size_t index = 0; index < layouts.size(); ++index) {
    const Media& media = chat.media[index];
    const Encoder* encoder = encoder_for(media.kind);
    items.push_back({.name = name_of(chat.media, index),
                     .digest = digest_of({settings_, plural_of(media.kind), *media.bytes}),
                     .encoder = encoder,
                     .rows = encoder->rows_of(layouts[index]),
                     .grid_columns = layouts[index].grid_columns,
                     .prepare = [encoder, bytes = media.bytes, limits = limits_] {
                       return encoder->prepare(*bytes, limits);
                     }});
  }
  place_items(job, std::move(items));
}

void MediaCodec::prepare(Job& job) const {
  for (PromptItem& item : job.media) {
    const std::pair key{job.cache_key, item.digest};
    if (const std::lock_guard lock(mutex_); decoded_.contains(key)) continue;
    item.input = std::make_shared<const EncoderInput>(naming(item.name, item.prepare));
    const std::lock_guard lock(mutex_);
    if (decoded_.size() >= kRememberedItems) decoded_.clear();
    decoded_.insert(key);
  }
}

const Encoder* MediaCodec::encoder_for(Media::Kind kind) const {
  return (kind == Media::Kind::image ? encoders_.images : encoders_.audio).get();
}

MediaCodec::Layouts MediaCodec::layouts_of(const Chat& chat) const {
  check_media_count(chat.media.size(), limits_);
  Layouts layouts;
  for (const Media& media : chat.media) {
    layouts.push_back(naming(name_of(chat.media, layouts.size()), [&] {
      const Encoder* encoder = encoder_for(media.kind);
      if (encoder == nullptr) {
        fail("{} takes no {}; use a model that has an encoder for them, with its processor's config files",
             model_name_, plural_of(media.kind));
      }
      if (!media.bytes) fail("it has no bytes");
      check_media_bytes(media.bytes->size(), limits_);
      MediaLayout layout = encoder->lay_out(*media.bytes, limits_);
      if (encoder->rows_of(layout) == 0) fail("it is too small to fill one token");
      return layout;
    }));
  }
  return layouts;
}

std::string MediaCodec::spelling(int32_t token) const {
  std::string text(text_.tokenizer().bytes_of(token));
  if (text.empty())
    fail("the tokenizer of {} lacks the token {}, which its config.json names", model_name_, token);
  return text;
}

Chat MediaCodec::defused(const Chat& chat) const {
  std::vector<std::string> words;
  for (const Media::Kind kind : kKinds) {
    if (const Encoder* encoder = encoder_for(kind))
      words.insert(words.end(),
                   {spelling(encoder->traits().marker), spelling(encoder->traits().placeholder)});
  }
  const auto defuse = [&](const Json& json) {
    std::string text = json.dump();
    for (const std::string& word : words) {
      for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1))
        text.insert(at + 1, kWordJoiner);
    }
    return text;
  };
  Chat result = chat;
  if (!chat.tools.empty()) result.tools = defuse(Json::parse(chat.tools, "tools"));
  if (!chat.variables.empty()) result.variables = defuse(Json::parse(chat.variables, "template variables"));
  Json messages = Json::parse(chat.messages, "messages");
  if (!messages.is_array()) return result;
  // What users and tools write is marked, and never becomes a control token anyway.
  for (Json& message : messages.as_array()) {
    if (message["role"] != Json("user") && message["role"] != Json("tool"))
      message = Json::parse(defuse(message));
  }
  result.messages = messages.dump();
  return result;
}

std::vector<int32_t> MediaCodec::expand(const Chat& chat, std::span<const Media> media,
                                        const Layouts& layouts, bool whole) const {
  MarkedText prompt = text_.render(chat);
  for (const Media::Kind kind : kKinds) {
    if (encoder_for(kind) == nullptr) continue;
    const std::string marker = spelling(encoder_for(kind)->traits().marker);
    std::vector<size_t> places;
    for (size_t at = 0; (at = find_trusted(prompt, marker, at)) != std::string::npos; at += marker.size())
      places.push_back(at);
    std::vector<const MediaLayout*> own;
    for (size_t index = 0; index < media.size(); ++index) {
      if (media[index].kind == kind) own.push_back(&layouts[index]);
    }
    if (whole ? places.size() != own.size() : places.size() > own.size()) {
      fail(
          "the request has {} {}, but the chat template shows {}; it must write {} for each, in that kind of "
          "message",
          own.size(), plural_of(kind), places.size(), marker);
    }
    for (size_t index = places.size(); index-- > 0;) {  // From the end, so that the places stay true.
      std::string text;
      for (const auto& [words, token, count] : own[index]->parts) {
        const std::string unit = token < 0 ? words : spelling(token);
        for (int copy = 0; copy < count; ++copy) text += unit;
      }
      replace_trusted(prompt, places[index], marker.size(), text);
    }
  }
  return text_.tokenizer().encode(prompt, false);
}

}  // namespace treadle
