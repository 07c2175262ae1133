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

std::vector<float> Weights::values(std::string_view tensor, int count) const {
  owner_->count += count;
  return store_->values(name_of(tensor), count);
}

const Matrix* Weights::load(const std::vector<SharedSource>& segments, Merge merge) const {
  for (const SharedSource& segment : segments) {
    owner_->count += static_cast<size_t>(segment->rows()) * segment->cols();
    owner_->stored_bytes += segment->bytes();
    owner_->step_bytes += segment->bytes();
  }
  return owner_->matrices.emplace_back(backend_->load_matrix(segments, merge)).get();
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
  return {Norm::Kind::rms, upload(values("weight", width)), nullptr, epsilon};
}

Norm Weights::layer_norm(int width, float epsilon) const {
  return {Norm::Kind::layer, upload(values("weight", width)), upload(values("bias", width)), epsilon};
}

}  // namespace treadle
