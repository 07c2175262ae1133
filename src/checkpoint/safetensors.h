#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/file.h"

namespace treadle {

using Shape = std::vector<int64_t>;

/// "[2, 3]"
std::string to_string(const Shape& shape);

/// The safetensors name of a float type: "F32", "F16" or "BF16".
std::string stored_name(DType type);

/// Where a tensor lies in a file. Its contents are read on demand: unlike a mapping, that leaves nothing
/// resident, and a file that is cut short later gives an error and not a crash.
struct StoredTensor {
  std::string type;  ///< As safetensors spells it, such as "BF16" or "U32".
  Shape shape;
  std::shared_ptr<const File> file;
  uint64_t offset = 0;
  uint64_t bytes = 0;
  std::string name;  ///< In the file, whatever it has been renamed to since.

  std::optional<DType> float_type() const;
  void read(uint64_t start, void* target, size_t count) const {
    file->read_at(offset + start, target, count);
  }
  /// The tensor must have a float type.
  std::vector<float> read_floats() const;
  /// Throws "<file>: tensor '<name>' <problem>".
  [[noreturn]] void reject(std::string_view problem) const;
};

using TensorMap = std::map<std::string, StoredTensor, std::less<>>;

/// Reads a file's header, and checks it against the file's size.
TensorMap read_safetensors(const std::string& path);

/// Writes one file. All tensors are declared first; their contents may then come in any order, in pieces
/// and from several threads.
class SafetensorsWriter {
 public:
  struct Entry {
    std::string name;
    std::string type;
    Shape shape;

    uint64_t bytes() const;
  };

  SafetensorsWriter(const std::string& path, std::vector<Entry> entries);

  void write(std::string_view name, uint64_t start, const void* data, size_t count) const;
  /// Returns once everything is on the disk.
  void finish() const { file_.sync(); }

 private:
  File file_;
  std::map<std::string, uint64_t, std::less<>> offsets_;
};

}  // namespace treadle
