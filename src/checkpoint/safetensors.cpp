#include "checkpoint/safetensors.h"

#include <algorithm>

#include "core/arithmetic.h"
#include "core/error.h"

namespace treadle {
namespace {

constexpr uint64_t kLargestHeader = 100'000'000;  // The format's own limit.

/// 0 for a type that is unknown or narrower than a byte.
uint64_t element_size(std::string_view type) {
  if (type == "BOOL" || type == "U8" || type == "I8" || type.starts_with("F8_")) return 1;
  if (type.ends_with("16")) return 2;
  if (type.ends_with("32")) return 4;
  return type.ends_with("64") ? 8 : 0;
}

uint64_t bytes_of(std::string_view type, const Shape& shape) {
  uint64_t bytes = element_size(type);
  for (const int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, static_cast<uint64_t>(extent), &bytes)) {
      fail("the shape {} is impossible", to_string(shape));
    }
  }
  return bytes;
}

StoredTensor parse_entry(const std::string& name, const Json& entry, uint64_t data_start) {
  StoredTensor tensor{.type = entry["dtype"].as_string(), .name = name};
  for (const Json& extent : entry["shape"].as_array()) tensor.shape.push_back(extent.as_integer());
  const Json::Array& range = entry["data_offsets"].as_array();
  if (range.size() != 2 || range[0].as_integer() < 0 || range[1].as_integer() < range[0].as_integer()) {
    fail("its data_offsets are not a range");
  }
  tensor.offset = data_start + range[0].as_integer();
  tensor.bytes = range[1].as_integer() - range[0].as_integer();
  if (element_size(tensor.type) != 0 && bytes_of(tensor.type, tensor.shape) != tensor.bytes) {
    fail("{} {} does not take {} bytes", tensor.type, to_string(tensor.shape), tensor.bytes);
  }
  return tensor;
}

std::string read_header(const File& file) {
  const uint64_t size = file.size();
  uint64_t length = 0;
  if (size >= sizeof length) file.read_at(0, &length, sizeof length);
  if (std::memcmp(&length, "version ", sizeof length) == 0) {
    fail("{} is a Git LFS pointer, not the weights; run 'git lfs pull' in its folder", file.path());
  }
  if (length > kLargestHeader) fail("{} is not a safetensors file; download it again", file.path());
  if (sizeof length + length > size) fail("{} is cut off inside its header; download it again", file.path());
  std::string header(length, '\0');
  file.read_at(sizeof length, header.data(), length);
  return header;
}

void check_ranges(const TensorMap& tensors, const File& file) {
  std::vector<std::pair<uint64_t, uint64_t>> ranges;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.bytes > 0) ranges.emplace_back(tensor.offset, tensor.offset + tensor.bytes);
  }
  std::ranges::sort(ranges);
  uint64_t end = 0;
  for (const auto& range : ranges) {
    if (range.first < end) fail("{} is damaged: two tensors overlap; download it again", file.path());
    end = range.second;
  }
  if (end > file.size())
    fail("{} is cut off: it has {} of {} bytes; download it again", file.path(), file.size(), end);
}

}  // namespace

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const int64_t extent : shape) text += fmt::format("{}{}", text.size() > 1 ? ", " : "", extent);
  return text + "]";
}

std::string stored_name(DType type) {
  if (type == DType::f32) return "F32";
  return type == DType::f16 ? "F16" : "BF16";
}

std::optional<DType> StoredTensor::float_type() const {
  for (const DType candidate : {DType::f32, DType::f16, DType::bf16}) {
    if (type == stored_name(candidate)) return candidate;
  }
  return std::nullopt;
}

std::vector<float> StoredTensor::read_floats() const {
  const std::optional<DType> dtype = float_type();
  if (!dtype) reject(fmt::format("has the type {}; it must be F32, F16 or BF16", type));
  std::vector<uint8_t> raw(bytes);
  read(0, raw.data(), raw.size());
  std::vector<float> values(bytes / size_of(*dtype));
  to_floats(*dtype, raw.data(), values.size(), values.data());
  return values;
}

void StoredTensor::reject(std::string_view problem) const {
  fail("{}: tensor '{}' {}", file->path(), name, problem);
}

TensorMap read_safetensors(const std::string& path) {
  const auto file = std::make_shared<const File>(File::open(path));
  const std::string text = read_header(*file);
  TensorMap tensors;
  try {
    const Json header = Json::parse(text, "its header");
    for (const auto& [name, entry] : header.as_object()) {
      if (name == "__metadata__") continue;
      try {
        tensors.emplace(name, parse_entry(name, entry, sizeof(uint64_t) + text.size())).first->second.file =
            file;
      } catch (const Error& error) {
        fail("tensor '{}': {}", name, error.what());
      }
    }
  } catch (const Error& error) {
    fail("{} is damaged ({}); download it again", path, error.what());
  }
  check_ranges(tensors, *file);
  return tensors;
}

uint64_t SafetensorsWriter::Entry::bytes() const {
  return bytes_of(type, shape);
}

SafetensorsWriter::SafetensorsWriter(const std::string& path, std::vector<Entry> entries)
    : file_(File::create(path)) {
  // Wide types go first, so that every tensor is aligned for readers that map the file.
  std::ranges::stable_sort(entries, std::greater{},
                           [](const Entry& entry) { return element_size(entry.type); });
  Json header = Json::object({{"__metadata__", Json::object({{"format", "mlx"}})}});
  uint64_t end = 0;
  for (const Entry& entry : entries) {
    offsets_[entry.name] = end;
    header.set(entry.name, Json::object({{"dtype", entry.type},
                                         {"shape", Json::Array(entry.shape.begin(), entry.shape.end())},
                                         {"data_offsets", Json::array({end, end + entry.bytes()})}}));
    end += entry.bytes();
  }
  std::string text = header.dump();
  text.resize(round_up<size_t>(text.size(), 8), ' ');
  const uint64_t length = text.size();
  file_.write_at(0, &length, sizeof length);
  file_.write_at(sizeof length, text.data(), length);
  for (auto& [name, offset] : offsets_) offset += sizeof length + length;
}

void SafetensorsWriter::write(std::string_view name, uint64_t start, const void* data, size_t count) const {
  file_.write_at(offsets_.find(name)->second + start, data, count);
}

}  // namespace treadle
