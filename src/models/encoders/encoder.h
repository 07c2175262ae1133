#pragma once

#include <optional>

#include "layers/encoder_work.h"
#include "media/image.h"

namespace treadle {

/// What an item becomes in a prompt.
struct MediaLayout {
  /// Text, or else so many of one token. All is tokenised along with the text around it, as transformers
  /// does.
  struct Part {
    std::string text;
    int32_t token = -1;
    int count = 1;
  };

  std::vector<Part> parts;  ///< With one placeholder for each of the encoder's rows.
  /// If set, the rows form a grid so wide. They take their row and column as positions (M-RoPE), and the text
  /// goes on after the largest.
  int grid_columns = 0;
};

/// An item after preprocessing.
struct EncoderInput {
  std::vector<Image> images;  ///< Resized, and perhaps cut into tiles.
  /// Samples or a spectrogram, for each of the stretches into which a sound is cut.
  std::vector<std::vector<float>> sounds = {};
};

struct EncoderTraits {
  /// Where the tokens of each run of placeholders see each other both ways.
  enum class Sight : uint8_t { nowhere, in_sliding_layers, in_all_layers };

  int32_t marker = 0;       ///< The token that the chat template writes for an item.
  int32_t placeholder = 0;  ///< The token whose embedding a row replaces.
  int width = 0;            ///< Of a row: the language model's.
  int outputs = 1;          ///< Those after the first are added to the stream after the model's first blocks.
  int scratch_width = 0;    ///< The most numbers that a piece of its work takes from the arena for each row.
  Sight sight = Sight::nowhere;
  /// If set, the sliding layers' window, which then hides no part of a run from the rest of it.
  int window = 0;
  /// If set, what the model's further tables of tokens are given in place of a placeholder.
  std::optional<int32_t> stand_in = {};
};

/// Turns images or sounds into embeddings. It holds no state, and any thread may use it. Errors about a file
/// give the cause, and leave it to the caller to name the file.
class Encoder {
 public:
  explicit Encoder(const EncoderTraits& traits) : traits_(traits) {}
  Encoder(const Encoder&) = delete;
  Encoder& operator=(const Encoder&) = delete;
  virtual ~Encoder() = default;

  const EncoderTraits& traits() const { return traits_; }
  int rows_of(const MediaLayout& layout) const;
  /// The outputs of an item of so many rows, one after another in memory of that size.
  size_t output_bytes(int rows) const;
  std::vector<Tensor> outputs_in(void* memory, int rows) const;
  /// The memory that its EncoderWork needs.
  size_t work_bytes(const Backend& backend, const EncoderInput& input, int rows) const;

  /// Reads no more of the file than it must.
  virtual MediaLayout lay_out(std::string_view bytes, const MediaLimits& limits) const = 0;
  virtual EncoderInput prepare(std::string_view bytes, const MediaLimits& limits) const = 0;
  /// Adds the work that fills the outputs, which are float32. The input outlives it.
  virtual void plan(EncoderWork& work, const EncoderInput& input, std::span<const Tensor> outputs) const = 0;

 private:
  EncoderTraits traits_;
};

}  // namespace treadle
