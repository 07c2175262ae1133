#pragma once

#include <atomic>
#include <variant>

#include "engine/recorder.h"
#include "models/encoders/encoder.h"
#include "support/conversation.h"

namespace treadle {

// Below these lie a golden's special tokens, placeholders among them.
constexpr int32_t kFirstPlainToken = 40;

inline std::vector<int32_t> without_placeholders(std::vector<int32_t> tokens) {
  for (int32_t& token : tokens) token = std::max(token, kFirstPlainToken);
  return tokens;
}

/// A prompt as text and the numbers of a golden's files, from which a job can be made for any copy of the
/// model.
struct Script {
  std::vector<std::variant<std::vector<int32_t>, int>> parts;

  Script& text(int count, uint64_t seed) { return text(random_tokens(count, seed)); }
  Script& text(const std::vector<int32_t>& tokens) {
    parts.emplace_back(without_placeholders(tokens));
    return *this;
  }
  Script& item(int number) {
    parts.emplace_back(number);
    return *this;
  }
};

struct MediaModel : TestModel {
  MediaModel(Backend& backend, const std::string& folder, const CacheSettings& cache = {})
      : TestModel(backend, folder, {}, cache), files(read_conversation(folder).media) {}

  const Encoder& encoder_of(const Media& file) const {
    return *(file.kind == Media::Kind::image ? loaded.encoders.images : loaded.encoders.audio);
  }

  Job job(const Script& script, Job settings = {.max_tokens = 3}) const {
    std::vector<PromptItem> items;
    for (const auto& part : script.parts) {
      if (const auto* tokens = std::get_if<std::vector<int32_t>>(&part)) {
        settings.prompt = joined(settings.prompt, *tokens);
        continue;
      }
      const Media& file = files[std::get<int>(part)];
      const Encoder& encoder = encoder_of(file);
      const MediaLayout layout = encoder.lay_out(*file.bytes, {});
      for (const auto& [words, token, count] : layout.parts)
        settings.prompt.insert(settings.prompt.end(), count, std::max(token, 0));
      settings.prompt.push_back(kFirstPlainToken);
      PromptItem& item = items.emplace_back(PromptItem{.name = file.name,
                                                       .encoder = &encoder,
                                                       .rows = encoder.rows_of(layout),
                                                       .grid_columns = layout.grid_columns});
      item.digest.fill(std::get<int>(part));
      item.prepare = [this, &encoder, &file] {
        ++decoded;
        return encoder.prepare(*file.bytes, {});
      };
    }
    place_items(settings, std::move(items));
    return settings;
  }

  /// What the largest item takes while it is encoded, and the rows of all.
  size_t item_bytes(const Backend& backend) const {
    size_t work = 0;
    size_t rows = 0;
    for (const Media& file : files) {
      const Encoder& encoder = encoder_of(file);
      const int count = encoder.rows_of(encoder.lay_out(*file.bytes, {}));
      work = std::max(work, encoder.work_bytes(backend, encoder.prepare(*file.bytes, {}), count));
      rows += encoder.output_bytes(count);
    }
    return work + rows;
  }

  std::vector<Media> files;
  mutable std::atomic<int> decoded = 0;
};

}  // namespace treadle
