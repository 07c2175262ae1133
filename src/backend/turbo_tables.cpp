#include "backend/turbo_tables.h"

#include <algorithm>
#include <cmath>

#include "core/philox.h"

namespace treadle {
namespace {

constexpr int kCells = 1 << 15;
constexpr int kRounds = 100;

double middle_of(int cell) {
  return (cell + 0.5) * 2 / kCells - 1;
}

/// The sums of density(x)^power, and of x times that, over the cells of [-1, 1] before each index.
struct RunningSums {
  RunningSums(int head_dim, double power) : mass(kCells + 1), moment(kCells + 1) {
    for (int cell = 0; cell < kCells; ++cell) {
      const double x = middle_of(cell);
      const double density = std::pow(1 - x * x, power * (head_dim - 3) / 2);
      mass[cell + 1] = mass[cell] + density;
      moment[cell + 1] = moment[cell] + density * x;
    }
  }

  std::vector<double> mass;
  std::vector<double> moment;
};

}  // namespace

std::vector<float> turbo_signs(int head_dim) {
  std::vector<float> signs(head_dim);
  for (int i = 0; i < head_dim; ++i) signs[i] = philox(0, i, 0) % 2 == 0 ? 1 : -1;
  return signs;
}

std::vector<float> turbo_centroids(int head_dim, int bits) {
  // The best spacing follows the cube root of the density, so starting there leaves little to iterate.
  const RunningSums spacing(head_dim, 1.0 / 3);
  const int count = 1 << bits;
  std::vector<double> centroids(count);
  for (int i = 0; i < count; ++i) {
    const auto cell = std::ranges::lower_bound(spacing.mass, spacing.mass.back() * (i + 0.5) / count) -
                      spacing.mass.begin();
    centroids[i] = middle_of(static_cast<int>(cell) - 1);
  }
  const RunningSums sums(head_dim, 1);
  for (int round = 0; round < kRounds; ++round) {
    int begin = 0;
    for (int i = 0; i < count; ++i) {
      const int end =
          i + 1 == count
              ? kCells
              : static_cast<int>(std::lround(((centroids[i] + centroids[i + 1]) / 2 + 1) * kCells / 2));
      if (const double mass = sums.mass[end] - sums.mass[begin]; mass > 0)
        centroids[i] = (sums.moment[end] - sums.moment[begin]) / mass;
      begin = end;
    }
  }
  return {centroids.begin(), centroids.end()};
}

}  // namespace treadle
