#pragma once

#include "checkpoint/codec_weights.h"
#include "layers/weights.h"

namespace treadle {

/// Puts a codec's weights on a back end.
class CodecLoader {
 public:
  CodecLoader(const CodecWeights& weights, Backend& backend, Parameters& owner)
      : weights_(weights), backend_(backend), owner_(owner) {}

  const CodecWeights& weights() const { return weights_; }
  DType activation_type() const { return backend_.activation_type(); }

  /// The reference back end gets float32, and the others bfloat16, which they multiply fastest.
  const Matrix* load(std::vector<SharedSource> segments, Merge merge = Merge::concatenate) const {
    const DType dtype = backend_.name() == "reference" ? DType::f32 : DType::bf16;
    for (SharedSource& segment : segments) {
      segment = converted(segment, WeightFormat::dense(dtype));
      owner_.count += static_cast<size_t>(segment->rows()) * segment->cols();
    }
    return owner_.matrices.emplace_back(backend_.load_matrix(segments, merge)).get();
  }

  const float* load(const std::string& name, int count) const { return upload(weights_.values(name, count)); }

  template <typename T>
  const T* upload(const std::vector<T>& values) const {
    const Buffer& buffer = owner_.vectors.emplace_back(backend_.allocate(values.size() * sizeof(T)));
    backend_.upload(buffer.data(), values.data(), buffer.bytes());
    owner_.count += values.size();
    return buffer.as<T>();
  }

 private:
  const CodecWeights& weights_;
  Backend& backend_;
  Parameters& owner_;
};

}  // namespace treadle
