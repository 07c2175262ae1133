#include "support/devices.h"

#include <cmath>

#include "backend/inspect.h"
#include "core/philox.h"

namespace treadle {

std::vector<TestDevice> test_devices() {
  std::vector<TestDevice> devices;
  for (const char* device : {"reference", "cpu", "cuda"}) {
    for (const std::string& kernels : kernel_sets(device)) devices.push_back({device, kernels});
  }
  return devices;
}

std::string name_of_test_device(const testing::TestParamInfo<TestDevice>& info) {
  return info.param.device + "_" + info.param.kernels;
}

void PrintTo(const TestDevice& device, std::ostream* out) {  // NOLINT(readability-identifier-naming)
  *out << device.device << " " << device.kernels;
}

std::vector<float> random_values(size_t count, uint64_t seed, float deviation, float mean) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) {
    const uint64_t bits = philox(seed, static_cast<uint32_t>(i), 0);
    float sum = 0;
    for (int part = 0; part < 3; ++part) sum += static_cast<int16_t>(bits >> (16 * part)) / 32768.0F;
    values[i] = bf16_to_float(float_to_bf16(mean + sum * deviation));
  }
  return values;
}

double worst_row_error(std::span<const float> actual, std::span<const float> expected, size_t cols) {
  if (actual.size() != expected.size() || actual.empty()) return INFINITY;
  double worst = 0;
  for (size_t first = 0; first < actual.size(); first += cols) {
    worst = std::max(worst, relative_error(actual.subspan(first, cols), expected.subspan(first, cols)));
  }
  return worst;
}

Tensor DeviceData::tensor(const std::vector<float>& values, int cols, DType dtype) {
  std::vector<uint8_t> bytes(values.size() * size_of(dtype));
  from_floats(dtype, values.data(), values.size(), bytes.data());
  return {put(bytes), dtype, static_cast<int>(values.size()) / cols, cols, cols};
}

std::vector<float> DeviceData::read(const Tensor& tensor) {
  return download_floats(backend_, tensor);
}

void* DeviceData::put_bytes(const void* data, size_t bytes) {
  buffers_.push_back(backend_.allocate(bytes));
  backend_.upload(buffers_.back().data(), data, bytes);
  return buffers_.back().data();
}

}  // namespace treadle
