#include "layers/patches.h"

#include <algorithm>
#include <cmath>

#include "layers/computed_matrix.h"

namespace treadle {
namespace {

constexpr int kLevels = 256;
// So many stay in the cache on their way, and a GPU copies them while the next are made.
constexpr int kStagedValues = 1 << 16;

PixelLevels::Colour colour_of(const Config& processor, std::string_view key, PixelLevels::Colour colour) {
  const Json::Array given = processor.list(key);
  if (given.empty()) return colour;
  const auto is_finite = [](const Json& value) {
    return value.is_number() && std::isfinite(value.as_number());
  };
  if ((given.size() != 1 && given.size() != colour.size()) || !std::ranges::all_of(given, is_finite))
    processor.reject(key, "must be a finite number, or a list of three");
  for (size_t index = 0; index < colour.size(); ++index)
    colour[index] = given[index % given.size()].as_number();
  return colour;
}

/// T is as wide as the output's type.
template <typename T>
void upload_pixels(Backend& backend, const std::vector<float>& values, const Patches& patches, Piece piece,
                   const Tensor& output) {
  T levels[Image::kChannels][kLevels];
  from_floats(output.dtype, values.data(), values.size(), levels);
  const int size = patches.shape.size;
  const int batch = std::max(1, kStagedValues / output.cols);
  std::vector<T> staged(static_cast<size_t>(std::min(batch, piece.rows)) * output.cols);
  for (int first = 0; first < piece.rows; first += batch) {
    T* target = staged.data();
    for (const auto [image, row, column] :
         std::span(patches.places).subspan(piece.first + first, std::min(batch, piece.rows - first))) {
      for (int line = row * size; line < (row + 1) * size; ++line) {
        const uint8_t* source = patches.images[image].row(line) + ptrdiff_t{Image::kChannels} * column * size;
        for (int pixel = 0; pixel < size; ++pixel) {
          *target++ = levels[0][*source++];
          *target++ = levels[1][*source++];
          *target++ = levels[2][*source++];
        }
      }
    }
    backend.upload(output.row<T>(first), staged.data(), (target - staged.data()) * sizeof(T));
  }
}

}  // namespace

Patches::Patches(std::span<const Image> sources, const Shape& cut) : images(sources), shape(cut) {
  for (int image = 0; image < std::ssize(images); ++image) {
    const int height = images[image].height / (shape.size * shape.group);
    const int width = images[image].width / (shape.size * shape.group);
    const int window = shape.window > 0 ? shape.window : std::max(height, width);
    const size_t earlier = reading_order.size();
    reading_order.resize(earlier + static_cast<size_t>(height) * width);
    const auto add_group = [&](int y, int x) {
      reading_order[earlier + static_cast<size_t>(y) * width + x] = count() / per_group();
      for (int member = 0; member < per_group(); ++member)
        places.push_back(
            {image, y * shape.group + member / shape.group, x * shape.group + member % shape.group});
    };
    for (int top = 0; top < height; top += window) {
      for (int left = 0; left < width; left += window) {
        for (int y = top; y < std::min(top + window, height); ++y) {
          for (int x = left; x < std::min(left + window, width); ++x) add_group(y, x);
        }
        window_ends.push_back(count());
      }
    }
    image_ends.push_back(count());
  }
}

PixelLevels::PixelLevels(const Config& processor, const Colour& mean, const Colour& deviation) {
  const double scale =
      processor.flag("do_rescale", true) ? processor.positive("rescale_factor", 1.0 / 255) : 1;
  const bool normalizes = processor.flag("do_normalize", true);
  const Colour centres = normalizes ? colour_of(processor, "image_mean", mean) : Colour{};
  const Colour spreads = normalizes ? colour_of(processor, "image_std", deviation) : Colour{1, 1, 1};
  for (int colour = 0; colour < Image::kChannels; ++colour) {
    if (spreads[colour] <= 0) processor.reject("image_std", "must be above zero");
    for (int level = 0; level < kLevels; ++level)
      values_.push_back(static_cast<float>((level * scale - centres[colour]) / spreads[colour]));
  }
}

PixelLevels PixelLevels::centred() const {
  PixelLevels result = *this;
  for (float& value : result.values_) value = 2 * value - 1;
  return result;
}

Tensor PixelLevels::upload(Step& step, const Patches& patches, Piece piece,
                           std::optional<DType> dtype) const {
  const Tensor pixels =
      step.arena().take(piece.rows, Image::kChannels * patches.shape.size * patches.shape.size,
                        dtype.value_or(step.backend().activation_type()));
  const auto upload_as = pixels.dtype == DType::f32 ? upload_pixels<float> : upload_pixels<uint16_t>;
  upload_as(step.backend(), values_, patches, piece, pixels);
  return pixels;
}

Linear patch_projection(const Weights& weights, int outputs, int size, int frames) {
  Shape shape = {outputs, size, size, Image::kChannels};
  if (frames > 0) shape.insert(shape.begin() + 1, frames);
  const std::vector<float> stored = weights.array("weight", shape);
  const int inputs = Image::kChannels * size * size;
  // The frames all have the same pixels, so their weights add up.
  std::vector<float> sums(static_cast<size_t>(outputs) * inputs);
  const size_t stored_row = stored.size() / outputs;
  for (size_t index = 0; index < stored.size(); ++index)
    sums[index / stored_row * inputs + index % inputs] += stored[index];
  const float* bias = weights.has("bias") ? weights.upload(weights.values("bias", outputs)) : nullptr;
  return {Projection{load_computed(weights, outputs, std::move(sums)), bias}, Norm{}};
}

}  // namespace treadle
