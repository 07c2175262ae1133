#include "backend/planning_backend.h"

namespace treadle {

std::unique_ptr<Matrix> PlanningBackend::load_experts(std::span<const SharedSource> segments, Merge merge,
                                                      int experts) {
  struct PlannedMatrix : Matrix {
    using Matrix::Matrix;
    Buffer memory;
  };
  int rows = 0;
  size_t bytes = 0;
  for (const SharedSource& segment : segments) {
    rows += segment->rows() / experts;
    bytes += segment->bytes();
  }
  auto matrix = std::make_unique<PlannedMatrix>(merge == Merge::gated ? rows / 2 : rows, segments[0]->cols());
  matrix->memory = allocate(bytes);
  return matrix;
}

}  // namespace treadle
