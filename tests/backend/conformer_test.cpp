#include <cmath>

#include "backend/conformer_ops.h"
#include "support/devices.h"

namespace treadle {
namespace {

struct Sizes {
  int heads;
  int head_dim;
  int window;
  int past;
  int rows;

  size_t width() const { return static_cast<size_t>(heads) * head_dim; }
};

class RelativeAttention : public testing::TestWithParam<TestDevice> {
 protected:
  static std::vector<float> attend(Backend& backend, const Sizes& sizes) {
    DeviceData data(backend);
    const int width = static_cast<int>(sizes.width());
    const auto tensor = [&](int rows, int cols, uint64_t seed) {
      return data.tensor(random_values(static_cast<size_t>(rows) * cols, seed), cols,
                         backend.activation_type());
    };
    const Tensor both = tensor(sizes.past + sizes.rows, 2 * width, 2);
    std::vector<float> scales = random_values(sizes.head_dim, 4);
    for (float& scale : scales) scale /= std::sqrt(static_cast<float>(sizes.head_dim));
    const RelativeAttentionOp op{.queries = tensor(sizes.rows, width, 1),
                                 .keys = both.slice_cols(0, width),
                                 .values = both.slice_cols(width, width),
                                 .distance_keys = tensor(sizes.window, width, 3),
                                 .head_dim = sizes.head_dim,
                                 .query_scales = data.put(scales),
                                 .key_scale = 1.9F,
                                 .cap = 3,
                                 .output = tensor(sizes.rows, width, 5)};
    backend.ops<ConformerOps>().attend(op);
    return data.read(op.output);
  }

  std::unique_ptr<Backend> backend_ = GetParam().open();
};

TEST_P(RelativeAttention, MatchesTheReference) {
  const auto reference = open_backend("reference", {.threads = 1});
  for (const Sizes& sizes : {Sizes{8, 128, 12, 0, 30}, Sizes{3, 17, 12, 5, 17}, Sizes{1, 72, 255, 300, 1}}) {
    EXPECT_LE(worst_row_error(attend(*backend_, sizes), attend(*reference, sizes), sizes.width()),
              GetParam().bound(false));
  }
}

TEST_P(RelativeAttention, AWindowOfOneGivesEachRowItsOwnValue) {
  const Sizes sizes{2, 20, 1, 3, 1};
  const std::vector<float> both = random_values(2 * sizes.width() * (sizes.past + 1), 2);
  const std::vector<float> own(both.end() - static_cast<ptrdiff_t>(sizes.width()), both.end());
  EXPECT_LE(worst_row_error(attend(*backend_, sizes), own, sizes.width()), GetParam().bound(false));
}

TREADLE_ON_EVERY_DEVICE(RelativeAttention);

}  // namespace
}  // namespace treadle
