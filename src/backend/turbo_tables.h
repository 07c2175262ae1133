#pragma once

#include <vector>

namespace treadle {

/// TurboQuant's fixed random signs.
std::vector<float> turbo_signs(int head_dim);

/// The 2^bits values, rising, that best stand for one coordinate of a random unit vector (Lloyd and Max).
std::vector<float> turbo_centroids(int head_dim, int bits);

}  // namespace treadle
