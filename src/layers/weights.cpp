#include "layers/weights.h"

namespace treadle {

Weights Weights::operator[](std::string_view child) const {
  Weights result = *this;
  result.path_ = name_of(child);
  return result;
}

std::string Weights::name_of(std::string_view child) const {
  return (path_.empty() ? "" : path_ + ".") + std::string(child);
}

std::vector<float> Weights::array(std::string_view tensor, const Shape& shape) const {
  std::vector<float> values = store_->values(name_of(tensor), shape);
  owner_->count += values.size();
  return values;
}

const Matrix* Weights::load(const std::vector<SharedSource>& segments, Merge merge, Stack stack) const {
  const bool stacked = stack.experts > 0;
  for (const SharedSource& segment : segments) {
    owner_->count += static_cast<size_t>(segment->rows()) * segment->cols();
    owner_->stored_bytes += segment->bytes();
    owner_->step_bytes += stacked ? segment->bytes() / stack.experts * stack.chosen : segment->bytes();
  }
  owner_->has_experts |= stacked;
  owner_->matrices.push_back(stacked ? backend_->load_experts(segments, merge, stack.experts)
                                     : backend_->load_matrix(segments, merge));
  return owner_->matrices.back().get();
}

const Matrix* Weights::load_table(int rows, int cols, bool also_multiplied) const {
  const SharedSource table = source(rows, cols);
  const Matrix* matrix = load({table}, Merge::concatenate);
  if (!also_multiplied) owner_->step_bytes -= table->bytes();
  return matrix;
}

const float* Weights::upload(const std::vector<float>& values) const {
  const Buffer& buffer = owner_->vectors.emplace_back(backend_->allocate(values.size() * sizeof(float)));
  backend_->upload(buffer.data(), values.data(), buffer.bytes());
  return buffer.as<float>();
}

Norm Weights::rms_norm(int width, float epsilon) const {
  return rms_norm(values("weight", width), epsilon);
}

Norm Weights::rms_norm(const std::vector<float>& weight, float epsilon) const {
  return {Norm::Kind::rms, upload(weight), nullptr, epsilon};
}

Norm Weights::layer_norm(int width, float epsilon) const {
  return {Norm::Kind::layer, upload(values("weight", width)), upload(values("bias", width)), epsilon};
}

}  // namespace treadle
