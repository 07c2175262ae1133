#include "models/encoders/encoder.h"

#include <algorithm>

namespace treadle {

int Encoder::rows_of(const MediaLayout& layout) const {
  int rows = 0;
  for (const MediaLayout::Part& part : layout.parts)
    rows += part.token == traits_.placeholder ? part.count : 0;
  return rows;
}

size_t Encoder::output_bytes(int rows) const {
  return sizeof(float) * traits_.outputs * rows * traits_.width;
}

std::vector<Tensor> Encoder::outputs_in(void* memory, int rows) const {
  const Tensor all{memory, DType::f32, traits_.outputs * rows, traits_.width, traits_.width};
  std::vector<Tensor> outputs(traits_.outputs);
  for (int index = 0; index < traits_.outputs; ++index) outputs[index] = all.slice_rows(index * rows, rows);
  return outputs;
}

size_t Encoder::work_bytes(const Backend& backend, const EncoderInput& input, int rows) const {
  EncoderWork sizing(backend, nullptr);
  plan(sizing, input,
       std::vector(traits_.outputs, Tensor{&sizing, DType::f32, rows, traits_.width, traits_.width}));
  return std::max<size_t>(sizing.bytes(), 1);
}

}  // namespace treadle
