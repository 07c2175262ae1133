#pragma once

#include <map>

#include "backend/codec_ops.h"
#include "models/speech/codec.h"
#include "step/arena.h"

namespace treadle {

/// What a codec's layers see of the streams that go through them together. A signal's *rate* is its rows for
/// each frame.
class CodecPass {
 public:
  /// For each rate that a layer works at, whether it needs `Batch::span_of_row`.
  using Rates = std::map<int, bool>;

  /// Takes over the arena, and room in it for signals of up to `frame_values` numbers for each frame.
  CodecPass(Backend& backend, Arena& arena, std::span<const Codec::Frames> streams, const Rates& rates,
            int frame_values);

  Backend& backend() const { return backend_; }
  CodecOps& ops() const { return backend_.ops<CodecOps>(); }
  Arena& arena() const { return arena_; }
  const Batch& batch(int rate) const { return batches_.at(rate); }
  /// All signals share their memory: each layer replaces its input by its output.
  Tensor signal(int rate, int channels) const {
    return {signal_.data, DType::f32, signal_.rows * rate, channels, channels};
  }
  Tensor activations(int rate, int cols) const {
    return arena_.take(signal_.rows * rate, cols, backend_.activation_type());
  }

  template <typename T>
  T* take(size_t count) const {
    static_assert(sizeof(T) % sizeof(float) == 0);
    return static_cast<T*>(arena_.take(static_cast<int>(count), sizeof(T) / sizeof(float), DType::f32).data);
  }
  template <typename T>
  const T* upload(const std::vector<T>& values) const {
    if (values.empty()) return nullptr;
    T* copy = take<T>(values.size());
    backend_.upload(copy, values.data(), values.size() * sizeof(T));
    return copy;
  }

 private:
  Backend& backend_;
  Arena& arena_;
  Tensor signal_;  ///< With a row for each frame.
  std::map<int, Batch> batches_;
};

}  // namespace treadle
