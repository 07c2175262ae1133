// An input is a file or, if it starts with a brace, a header that is put into one.

#include "checkpoint/safetensors.h"

#include "fuzz/harness/target.h"
#include "support/zip_files.h"

namespace treadle::fuzz {
namespace {

std::string file_with(std::string_view header) {
  return bytes_of(uint64_t{header.size()}).append(header).append(256, '\x3C');
}

void run(std::string_view input) {
  const std::string file = input.starts_with('{') ? file_with(input) : std::string(input);
  for (const auto& [name, tensor] : read_safetensors(scratch_file("model.safetensors", file))) {
    require(
        tensor.bytes == 0 || (tensor.offset <= file.size() && tensor.bytes <= file.size() - tensor.offset),
        "a tensor lies within its file", name);
    if (!tensor.float_type()) continue;
    uint64_t count = 1;
    for (const int64_t extent : tensor.shape) count *= extent;
    require(tensor.read_floats().size() == count, "a tensor has the numbers of its shape", name);
  }
}

std::vector<std::string> seeds() {
  const std::string path = scratch_file("written.safetensors", "");
  const SafetensorsWriter writer(path, {{"a.weight", "U32", {2, 4}}, {"a.scales", "BF16", {2, 1}}});
  writer.write("a.scales", 0, "\x80\x3F\x80\xBF", 4);
  const std::string header = R"({"__metadata__": {"format": "pt"},
      "w": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
      "h": {"dtype": "F16", "shape": [4], "data_offsets": [24, 32]},
      "scalar": {"dtype": "BF16", "shape": [], "data_offsets": [32, 34]},
      "empty": {"dtype": "F32", "shape": [0, 8], "data_offsets": [34, 34]},
      "narrow": {"dtype": "F4", "shape": [2, 2], "data_offsets": [34, 36]}})";
  return {header, file_with(header), read_file(path)};
}

const Registration kTarget(
    {"safetensors", run, seeds,
     "dtype shape data_offsets __metadata__ F64 F32 F16 BF16 F8_E4M3 I64 U32 U8 BOOL version"});

}  // namespace
}  // namespace treadle::fuzz
