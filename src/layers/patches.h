#pragma once

#include <array>
#include <optional>

#include "layers/encoder_work.h"
#include "layers/linear.h"
#include "media/image.h"

namespace treadle {

/// The squares into which a tower cuts images, in the order of its rows: image by image, within that window
/// by window, and within that group by group. So what attends together, and what is merged, lies together.
struct Patches {
  struct Shape {
    int size = 0;    ///< In pixels.
    int group = 1;   ///< The side, in patches, of what becomes one token.
    int window = 0;  ///< The side in groups; 0 for the whole image.
  };
  struct Place {
    int image;
    int row;
    int column;
  };

  /// The images must outlive this. What does not fill a group at their edges is left out.
  Patches(std::span<const Image> sources, const Shape& cut);

  int count() const { return static_cast<int>(places.size()); }
  int per_group() const { return shape.group * shape.group; }

  std::span<const Image> images;
  Shape shape;
  std::vector<Place> places;
  std::vector<int> image_ends;
  std::vector<int> window_ends;
  std::vector<int32_t> reading_order;  ///< The groups' numbers, line by line through each image.
};

/// What each level of each colour becomes as an input.
class PixelLevels {
 public:
  using Colour = std::array<double, Image::kChannels>;

  /// From the settings of an image processor, with the defaults of its class.
  PixelLevels(const Config& processor, const Colour& mean, const Colour& deviation);

  /// The same, stretched from [0, 1] to [-1, 1].
  PixelLevels centred() const;

  /// A row in the step's arena for each patch of the piece: its pixels, line by line. By default they are of
  /// the activation type.
  Tensor upload(Step& step, const Patches& patches, Piece piece, std::optional<DType> dtype = {}) const;

 private:
  std::vector<float> values_;  ///< [colour][level]
};

/// A convolution whose stride is its size, as a product with such rows. Its weight is [outputs, size, size,
/// 3], or with `frames` [outputs, frames, size, size, 3], where a still image is every frame.
Linear patch_projection(const Weights& weights, int outputs, int size, int frames = 0);

}  // namespace treadle
