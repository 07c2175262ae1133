// What libFuzzer calls, in a program that has one target.

#include <fmt/core.h>

#include <cstdlib>

#include "core/file.h"
#include "fuzz/harness/mutator.h"

namespace treadle::fuzz {
namespace {

const Target& the_target() {
  return targets().front();
}

/// Writes the seeds into the folder's `corpus`, and the words into its `dictionary`.
void prepare(const std::string& folder) {
  int count = 0;
  for (const std::string& seed : the_target().seeds())
    write_file(fmt::format("{}/corpus/seed-{}", folder, count++), seed);
  std::string dictionary;
  for (const std::string& word : the_target().words()) {
    dictionary += '"';
    for (const char byte : word) dictionary += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
    dictionary += "\"\n";
  }
  write_file(folder + "/dictionary", dictionary);
}

}  // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  if (*count != 3 || std::string_view((*arguments)[1]) != "--prepare") return 0;
  prepare((*arguments)[2]);
  std::exit(0);
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  the_target().accepts({reinterpret_cast<const char*>(data), size});
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  static const Mutator kMutator(the_target());
  Mutator::Random random(seed);
  char* bytes = reinterpret_cast<char*>(data);
  if (random() % 8 > 0) {
    const std::optional<std::string> changed = kMutator.change_document({bytes, size}, random);
    if (changed && changed->size() <= room) return changed->copy(bytes, room);
  }
  return LLVMFuzzerMutate(data, size, room);
}
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

}  // namespace treadle::fuzz
