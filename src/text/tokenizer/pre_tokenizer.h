#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/field.h"

namespace treadle::tokenizer {

struct Piece {
  std::string_view text;  ///< Never empty.
  bool starts_input;      ///< Nothing comes before it, not even an added token.
};

/// The "pre_tokenizer" of tokenizer.json: cuts text into the words within which BPE merges.
class PreTokenizer {
 public:
  /// A piece lives only as long as the call that receives it.
  using OnPiece = std::function<void(Piece)>;
  using Step = std::function<void(Piece, const OnPiece&)>;

  explicit PreTokenizer(const Field& component);

  void split(Piece piece, const OnPiece& on_word) const { run_from(0, piece, on_word); }

 private:
  void run_from(size_t step, Piece piece, const OnPiece& on_word) const;

  std::vector<Step> steps_;
};

/// The settings that the Metaspace pre-tokenizer and decoder share.
struct Metaspace {
  enum class Prepend { always, first, never };

  explicit Metaspace(const Field& component);

  std::string replacement;
  Prepend prepend;
};

}  // namespace treadle::tokenizer
