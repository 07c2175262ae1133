#pragma once

#include <optional>

#include "backend/speech_ops.h"
#include "layers/attention.h"
#include "layers/block.h"

namespace treadle {

/// A chain of one-block transformers that follows the backbone over every row. Each attends over time and
/// takes in one code of the next row, so the later ones can draw that row's codes in turn.
class CodeTower {
 public:
  /// `config` is the `audio_decoder_config`, and `backbone_norm` the norm that ends the backbone.
  CodeTower(const Config& config, const Weights& weights, CacheLayout& cache, const SpeechAlphabet& alphabet,
            const Norm& backbone_norm);

  /// The next rows' first codes must be in the ids. `own_codes` embeds what the backbone has not seen of a
  /// row.
  void operator()(Step& step, const SpeechBatch& batch, const Tensor& backbone,
                  const Tensor& own_codes) const;

 private:
  struct Layer {
    int code;  ///< The one of the next row that it takes in.
    Projection table;
    JoinOp join;
    Linear projection;
    Block block;
    std::optional<Linear> head;  ///< For the code after that one.
  };

  std::vector<Layer> layers_;
};

}  // namespace treadle
