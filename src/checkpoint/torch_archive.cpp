#include "checkpoint/torch_archive.h"

#include <algorithm>

#include "checkpoint/pickle.h"
#include "checkpoint/zip_archive.h"
#include "core/error.h"

namespace treadle {
namespace {

using Kind = PickledObject::Kind;

constexpr uint64_t kLargestPickle = 16 << 20;
// A pickle can repeat an object for two bytes, so whatever is copied for each tensor needs a bound.
constexpr size_t kMostTensors = 1 << 16;
constexpr size_t kLongestName = 512;
constexpr size_t kMostDimensions = 8;

struct StorageType {
  std::string_view torch_name;
  std::string_view name;
  uint64_t size;
};

constexpr StorageType kStorageTypes[] = {{"FloatStorage", "F32", 4},     {"HalfStorage", "F16", 2},
                                         {"BFloat16Storage", "BF16", 2}, {"DoubleStorage", "F64", 8},
                                         {"LongStorage", "I64", 8},      {"IntStorage", "I32", 4},
                                         {"ShortStorage", "I16", 2},     {"CharStorage", "I8", 1},
                                         {"ByteStorage", "U8", 1},       {"BoolStorage", "BOOL", 1}};

[[noreturn]] void refuse(const PickledObject& global) {
  fail("it needs '{:.100}.{:.100}', and only plain tensors are read", global.module, global.text);
}

const PickledObject& item_of(const PickledObject& object, size_t index, Kind kind) {
  if (index >= object.items.size() || object.items[index]->kind != kind)
    fail("its description is not PyTorch's");
  return *object.items[index];
}

int64_t count_at(const PickledObject& tuple, size_t index) {
  const int64_t count = item_of(tuple, index, Kind::integer).integer;
  if (count < 0) fail("it has a size, stride or offset of {}", count);
  return count;
}

std::string_view name_at(const PickledObject& object, size_t index) {
  const std::string_view name = item_of(object, index, Kind::text).text;
  if (name.size() > kLongestName)
    fail("it has a name of {} bytes, and {} is the limit", name.size(), kLongestName);
  return name;
}

Shape shape_of(const PickledObject& tuple) {
  if (tuple.items.size() > kMostDimensions) fail("it has {} dimensions", tuple.items.size());
  Shape shape;
  for (size_t axis = 0; axis < tuple.items.size(); ++axis) shape.push_back(count_at(tuple, axis));
  return shape;
}

/// The arguments of the call that makes a tensor.
const PickledObject& tensor_arguments(const PickledObject& call) {
  const bool is_parameter = item_of(call, 0, Kind::global).names("torch._utils", "_rebuild_parameter");
  const PickledObject& tensor =
      is_parameter ? item_of(item_of(call, 1, Kind::sequence), 0, Kind::call) : call;
  const PickledObject& function = item_of(tensor, 0, Kind::global);
  if (!function.names("torch._utils", "_rebuild_tensor_v2")) refuse(function);
  return item_of(tensor, 1, Kind::sequence);
}

/// The elements from a view's first to its last, which must be within `room`. Drops strides that say nothing.
uint64_t measure(const Shape& shape, Shape& strides, uint64_t room) {
  if (strides.size() != shape.size())
    fail("it has {} dimensions, but {} strides", shape.size(), strides.size());
  uint64_t count = 1;
  uint64_t reach = 1;
  bool in_order = true;
  bool overflows = false;
  for (size_t axis = shape.size(); axis-- > 0;) {
    in_order &= shape[axis] == 1 || static_cast<uint64_t>(strides[axis]) == count;
    uint64_t step = 0;
    overflows |= __builtin_mul_overflow(shape[axis] - 1, strides[axis], &step) ||
                 __builtin_add_overflow(reach, step, &reach) ||
                 __builtin_mul_overflow(count, shape[axis], &count);
  }
  if (std::ranges::count(shape, 0) > 0) return 0;
  // A view that repeats its elements could ask for any amount of memory.
  if (overflows || std::max(count, reach) > room)
    fail("its shape {} does not fit its storage", to_string(shape));
  if (in_order) strides.clear();
  return reach;
}

class TorchArchive {
 public:
  explicit TorchArchive(std::shared_ptr<const File> file) : file_(std::move(file)), zip_(*file_) {
    const auto pickle = std::ranges::find_if(
        zip_.entries(), [](const auto& entry) { return entry.first.ends_with("/data.pkl"); });
    if (pickle == zip_.entries().end()) fail("it has no data.pkl");
    folder_ = pickle->first.substr(0, pickle->first.rfind('/') + 1);
    if (folder_.size() > kLongestName) fail("its folder has a name of {} bytes", folder_.size());
    if (const std::string order = folder_ + "byteorder";
        zip_.entries().contains(order) && zip_.read(order, kLongestName) != "little")
      fail("its numbers are not little-endian");
  }

  StridedTensors tensors() const {
    const std::string bytes = zip_.read(folder_ + "data.pkl", kLargestPickle);
    const Pickle pickle(bytes);
    const PickledObject& dictionary = unwrapped(pickle.root());
    if (dictionary.kind == Kind::call) refuse(item_of(dictionary, 0, Kind::global));
    if (dictionary.kind != Kind::dictionary) fail("it does not hold a dictionary of tensors");
    if (dictionary.items.size() > 2 * kMostTensors) fail("it has more than {} tensors", kMostTensors);
    StridedTensors tensors;
    for (size_t index = 0; index < dictionary.items.size(); index += 2) {
      const PickledObject& value = *dictionary.items[index + 1];
      if (value.kind != Kind::call) continue;
      const std::string name(name_at(dictionary, index));
      try {
        (tensors[name] = tensor_of(tensor_arguments(value))).stored.name = name;
      } catch (const Error& error) {
        fail("tensor '{}': {}", name, error.what());
      }
    }
    return tensors;
  }

 private:
  static const PickledObject& unwrapped(const PickledObject& root) {
    for (size_t index = 0; root.kind == Kind::dictionary && index < root.items.size(); index += 2) {
      if (root.items[index]->text == "state_dict") return *root.items[index + 1];
    }
    return root;
  }

  /// From (storage, offset, shape, strides, ...), where the storage is ("storage", type, key, ...).
  StridedTensor tensor_of(const PickledObject& arguments) const {
    const PickledObject& storage = item_of(item_of(arguments, 0, Kind::persistent), 0, Kind::sequence);
    const PickledObject& torch_type = item_of(storage, 1, Kind::global);
    const auto* type = std::ranges::find_if(
        kStorageTypes, [&](const StorageType& known) { return torch_type.names("torch", known.torch_name); });
    if (type == std::end(kStorageTypes)) refuse(torch_type);
    const std::string entry = fmt::format("{}data/{}", folder_, name_at(storage, 2));
    const uint64_t stored_count = zip_.find(entry).bytes / type->size;
    const uint64_t first = count_at(arguments, 1);
    if (first > stored_count) fail("it starts beyond its storage");

    Shape shape = shape_of(item_of(arguments, 2, Kind::sequence));
    Shape strides = shape_of(item_of(arguments, 3, Kind::sequence));
    const uint64_t bytes = type->size * measure(shape, strides, stored_count - first);
    const uint64_t offset = zip_.offset_of(entry) + first * type->size;
    return {{std::string(type->name), std::move(shape), file_, offset, bytes}, std::move(strides)};
  }

  std::shared_ptr<const File> file_;
  ZipArchive zip_;
  std::string folder_;
};

}  // namespace

StridedTensors read_torch_archive(const std::string& path) {
  const auto file = std::make_shared<const File>(File::open(path));
  std::string start(std::min<uint64_t>(file->size(), 8), '\0');
  file->read_at(0, start.data(), start.size());
  if (start == "version ")
    fail("{} is a Git LFS pointer, not the weights; run 'git lfs pull' in its folder", path);
  if (start.starts_with("\x80"))
    fail("{} is a bare pickle, as PyTorch wrote before 1.6; save it again with a later one", path);
  try {
    return TorchArchive(file).tensors();
  } catch (const Error& error) {
    fail("{} cannot be read ({}); download it again", path, error.what());
  }
}

}  // namespace treadle
