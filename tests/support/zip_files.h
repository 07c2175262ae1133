#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

// Writes ZIP archives and pickles by hand.

namespace treadle {

template <typename... Numbers>
std::string bytes_of(Numbers... numbers) {
  return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
}

struct ZipOptions {
  bool wide = false;
  uint16_t method = 0;
};

inline std::string zip_of(const std::map<std::string, std::string>& entries, ZipOptions options = {}) {
  const auto narrow = [&](size_t number) {
    return options.wide ? UINT32_MAX : static_cast<uint32_t>(number);
  };
  std::string contents;
  std::string directory;
  for (const auto& [name, data] : entries) {
    const std::string extra =
        options.wide ? bytes_of(uint16_t{1}, uint16_t{24}, data.size(), data.size(), contents.size()) : "";
    const std::string fields =
        bytes_of(uint32_t{0}, options.method, uint64_t{0}, narrow(data.size()), narrow(data.size()),
                 static_cast<uint16_t>(name.size()), static_cast<uint16_t>(extra.size()));
    directory += "PK\1\2" + bytes_of(uint16_t{0}) + fields + std::string(10, '\0') +
                 bytes_of(narrow(contents.size())) + name + extra;
    contents += "PK\3\4" + fields + name + extra + data;
  }
  std::string end =
      "PK\5\6" + bytes_of(uint64_t{0}, narrow(directory.size()), narrow(contents.size()), uint16_t{0});
  if (options.wide) {
    end = "PK\6\6" + std::string(36, '\0') + bytes_of(directory.size(), contents.size()) + "PK\6\7" +
          bytes_of(0, contents.size() + directory.size(), 1) + end;
  }
  return contents + directory + end;
}

/// Pieces of pickles.
namespace pickled {

inline std::string text(const std::string& value) {
  return "X" + bytes_of(static_cast<uint32_t>(value.size())) + value;
}

inline std::string number(int64_t value) {
  return "\x8a\x08" + bytes_of(value);
}

inline std::string tuple(const std::vector<int64_t>& numbers) {
  std::string result = "(";
  for (const int64_t value : numbers) result += number(value);
  return result + "t";
}

inline std::string tensor(int64_t offset, const std::vector<int64_t>& shape,
                          const std::vector<int64_t>& strides, const std::string& key = "0") {
  return "ctorch._utils\n_rebuild_tensor_v2\n((" + text("storage") + "ctorch\nFloatStorage\n" + text(key) +
         text("cpu") + number(8) + "tQ" + number(offset) + tuple(shape) + tuple(strides) + "\x89}tR";
}

inline std::string dictionary(const std::string& name, const std::string& value) {
  return "ccollections\nOrderedDict\n)R" + text(name) + value + "s}b";
}

}  // namespace pickled

/// What `torch.save` would write for a pickled object, with one storage of eight floats.
inline std::string archive_of(const std::string& object, ZipOptions options = {}) {
  return zip_of({{"a/data.pkl", "\x80\x02" + object + "."},
                 {"a/data/0", bytes_of(0.F, 1.F, 2.F, 3.F, 4.F, 5.F, 6.F, 7.F)}},
                options);
}

}  // namespace treadle
