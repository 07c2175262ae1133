#pragma once

#include "models/speech/code_tower.h"
#include "models/transformer.h"

namespace treadle {

/// A backbone over rows of text and sound, with a tower. Every span brings a SpeechRecord for each row, and
/// the forward pass itself draws the frames that they ask for. Its logits are the candidates for a frame's
/// first code.
class SpeechNetwork : public Transformer {
 public:
  struct Frames {
    SpeechAlphabet alphabet;
    int tokens = 0;          ///< That a row may have.
    Projection code_table;   ///< The values of every code, one code after another.
    int backbone_codes = 0;  ///< So many after the first go into the backbone, and the rest into the tower.
  };

  SpeechNetwork(const NetworkShape& shape, const Vocabulary& vocabulary, std::vector<Block> blocks,
                const Frames& frames, CodeTower tower)
      : Transformer(shape, vocabulary, std::move(blocks)), frames_(frames), tower_(std::move(tower)) {}

  const SpeechAlphabet& alphabet() const { return frames_.alphabet; }
  int tokens() const { return frames_.tokens; }

  void forward(Step& step, const Tensor& hidden) const override;

 private:
  void embed_rows(Step& step, const SpeechIds& ids, const Tensor& hidden) const;
  /// The sum of each row's codes from `begin` on; absent if there are none.
  Tensor embed_later_codes(Step& step, const SpeechIds& ids, int begin) const;

  Frames frames_;
  CodeTower tower_;
};

/// Null for a network that writes text.
inline const SpeechNetwork* as_speech(const Network& network) {
  return dynamic_cast<const SpeechNetwork*>(&network);
}

}  // namespace treadle
