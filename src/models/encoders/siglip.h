#pragma once

#include "layers/tower.h"

namespace treadle {

/// SigLIP's vision transformer, which takes square images and has a learned position for each patch.
class Siglip {
 public:
  /// The config must state every size.
  Siglip(const Config& config, const Weights& weights, PixelLevels levels);

  int width() const { return embedding_.outputs(); }
  int patch_size() const { return patch_size_; }
  /// The side of the table of positions.
  int side() const { return side_; }
  /// For the caller to apply.
  const Norm& final_norm() const { return final_norm_; }

  /// Adds the work, and returns where its result will be. `lines` must outlive the work, and has for each row
  /// or column of patches that of the table.
  Tensor plan(EncoderWork& work, const Patches& patches, std::span<const int> lines) const;

 private:
  int patch_size_;
  int side_;
  PixelLevels levels_;
  Linear embedding_;
  Projection positions_;
  std::vector<TowerBlock> blocks_;
  Norm final_norm_;
};

}  // namespace treadle
