#pragma once

#include <mutex>
#include <set>

#include "api/text_codec.h"
#include "engine/prompt_item.h"
#include "models/encoders/encoder.h"
#include "models/encoders/encoders.h"

namespace treadle {

/// A model's way from a conversation with images and sounds to tokens and items. Any thread may use it.
class MediaCodec {
 public:
  /// `settings` is any text that changes when the preprocessing or the encoders do.
  MediaCodec(const TextCodec& text, const Encoders& encoders, const MediaLimits& limits,
             std::string model_name, std::string settings);

  /// The prompt, with each item's placeholders. It takes only the files' headers.
  std::vector<int32_t> tokenize(const Chat& chat) const;
  /// Sets the job's prompt in the same way, and its items, which are not decoded yet.
  void lay_out(const Chat& chat, bool with_resume_points, Job& job) const;
  /// Decodes the items that are new to the job's tenant, so that a damaged one is refused at once. The others
  /// are probably cached, and are left to the engine.
  void prepare(Job& job) const;

 private:
  using Layouts = std::vector<MediaLayout>;

  const Encoder* encoder_for(Media::Kind kind) const;
  Layouts layouts_of(const Chat& chat) const;
  std::string spelling(int32_t token) const;
  /// The chat with no markers or placeholders where the tokenizer would take them for real.
  Chat defused(const Chat& chat) const;
  /// `chat` may be only the start of the conversation that `media` are from, unless it is `whole`.
  std::vector<int32_t> expand(const Chat& chat, std::span<const Media> media, const Layouts& layouts,
                              bool whole) const;

  const TextCodec& text_;
  const Encoders& encoders_;
  MediaLimits limits_;
  std::string model_name_;
  std::string settings_;
  mutable std::mutex mutex_;
  mutable std::set<std::pair<std::string, PromptItem::Digest>> decoded_;  ///< With their jobs' cache keys.
};

}  // namespace treadle
