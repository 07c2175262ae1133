#include "layers/weights.h"

#include <algorithm>

namespace treadle {

Weights Weights::operator[](std::string_view child) const {
  Weights result = *this;
  result.path_ = name_of(child);
  return result;
}

Weights Weights::with(Precision precision, std::span<const std::string_view> parts) const {
  Weights result = *this;
  result.precision_ = precision;
  result.precise_parts_ = parts;
  return result;
}

Precision Weights::precision() const {
  const auto is_named = [&](std::string_view part) { return path_.find(part) != path_.npos; };
  return precise_parts_.empty() || std::ranges::any_of(precise_parts_, is_named) ? precision_
                                                                                 : Precision::usual;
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
    if (stacked) owner_->expert_bytes += segment->bytes();
  }
  owner_->has_experts |= stacked;
  if (stacked) owner_->expert_share = static_cast<double>(stack.chosen) / stack.experts;
  owner_->matrices.push_back(stacked ? backend_->load_experts(segments, merge, stack.experts)
                                     : backend_->load_matrix(segments, merge));
  return owner_->matrices.back().get();
}

Projection Weights::load_table(int rows, int cols, bool also_multiplied) const {
  const SharedSource table = source(rows, cols);
  const Matrix* matrix = load({table}, Merge::concatenate);
  if (!also_multiplied) owner_->step_bytes -= table->bytes();
  return {matrix, nullptr, upload_changes({changes_for({{rows, cols}, true, also_multiplied})})};
}

const Matrix* Weights::load_transposed(const SharedSource& original) const {
  // Only the reference back end would notice that unpacked weights are rounded.
  const WeightFormat unpacked =
      WeightFormat::dense(backend_->name() == "reference" ? DType::f32 : DType::bf16);
  const SharedSource copy =
      transposed(original->format().is_dense() ? original : converted(original, unpacked));
  owner_->step_bytes += copy->bytes();
  return owner_->matrices.emplace_back(backend_->load_matrix({&copy, 1}, Merge::concatenate)).get();
}

Projection Weights::tie(const Weights& embedding, const Matrix* table) const {
  std::vector<LowRank> changes;
  for (Adapter& adapter : store_->adapters()) {
    const bool shared = adapter.follows_ties();
    changes.push_back(adapter.change_to(shared ? embedding.path_ : path_,
                                        {{table->outputs(), table->inputs()}, shared, true}));
  }
  return {table, nullptr, upload_changes({changes})};
}

std::vector<LowRank> Weights::changes(const MatrixShape& shape) const {
  return changes_for({shape, false, false, store_->interleaves_experts()});
}

std::vector<LowRank> Weights::changes_for(const Adapter::Use& use) const {
  std::vector<LowRank> changes;
  for (Adapter& adapter : store_->adapters()) changes.push_back(adapter.change_to(path_, use));
  return changes;
}

Lora Weights::upload_changes(const std::vector<std::vector<LowRank>>& segments) const {
  Lora lora;
  std::vector<LoraFactors> factors;
  for (size_t adapter = 0; adapter < store_->adapters().size(); ++adapter) {
    for (const std::vector<LowRank>& segment : segments) {
      const auto& [rank, a, b] = segment[adapter];
      factors.push_back(rank > 0 ? LoraFactors{upload(a), upload(b), rank} : LoraFactors{});
      lora.max_rank = std::max(lora.max_rank, rank);
    }
  }
  if (lora.max_rank > 0)
    lora.factors =
        static_cast<const LoraFactors*>(upload_bytes(factors.data(), factors.size() * sizeof(LoraFactors)));
  return lora;
}

const float* Weights::upload(const std::vector<float>& values) const {
  return static_cast<const float*>(upload_bytes(values.data(), values.size() * sizeof(float)));
}

const uint8_t* Weights::upload_axes(const std::vector<uint8_t>& axes) const {
  owner_->axis_bytes += axes.size();
  return static_cast<const uint8_t*>(upload_bytes(axes.data(), axes.size()));
}

const void* Weights::upload_bytes(const void* data, size_t bytes) const {
  const Buffer& buffer = owner_->vectors.emplace_back(backend_->allocate(bytes));
  backend_->upload(buffer.data(), data, bytes);
  return buffer.data();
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
