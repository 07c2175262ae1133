#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/devices.h"

namespace treadle {

struct TestDevice {
  std::string device;
  std::string kernels;

  std::unique_ptr<Backend> open(int threads = 2, bool deterministic = false) const {
    return open_backend(device, {.threads = threads, .kernels = kernels, .deterministic = deterministic});
  }

  /// The design's bound on a row's relative L2 error against the reference back end.
  double bound(bool quantised) const {
    if (device == "reference") return 1e-4;
    return quantised && device == "cpu" ? 5e-2 : 2e-2;
  }
};

/// Every back end and kernel set that can run here. Filter on the name, as in --gtest_filter='*cuda*'.
std::vector<TestDevice> test_devices();
std::string name_of_test_device(const testing::TestParamInfo<TestDevice>& info);
void PrintTo(const TestDevice& device, std::ostream* out);  // NOLINT(readability-identifier-naming)

#define TREADLE_ON_EVERY_DEVICE(suite) \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::ValuesIn(test_devices()), name_of_test_device)

/// Bell-shaped around `mean`, and exact in bfloat16, so that every back end starts from the same numbers.
std::vector<float> random_values(size_t count, uint64_t seed, float deviation = 1, float mean = 0);

/// The largest relative L2 error among rows of `cols` values; infinite if anything is not a number.
double worst_row_error(std::span<const float> actual, std::span<const float> expected, size_t cols);

/// Test data in a back end's memory, freed together.
class DeviceData {
 public:
  explicit DeviceData(Backend& backend) : backend_(backend) {}

  template <typename T>
  T* put(const std::vector<T>& values) {
    return static_cast<T*>(put_bytes(values.data(), values.size() * sizeof(T)));
  }
  Tensor tensor(const std::vector<float>& values, int cols, DType dtype);
  std::vector<float> read(const Tensor& tensor);

 private:
  void* put_bytes(const void* data, size_t bytes);

  Backend& backend_;
  std::vector<Buffer> buffers_;
};

}  // namespace treadle
