#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"

namespace treadle::fuzz {

/// A parser under test. Any input may be refused with an Error that is not internal; every other exception,
/// a crash, a leak or a hang is a finding.
struct Target {
  std::string_view name;  ///< That of its file.
  void (*run)(std::string_view input);
  std::vector<std::string> (*seeds)();  ///< Good inputs, to start from.
  std::string_view dictionary;          ///< Words that the parser knows, divided by spaces.
  int mutations_in_ci = 2000;

  /// False if the input was refused.
  bool accepts(std::string_view input) const;
  std::vector<std::string> words() const;
};

/// Those that are linked into the program. Each file in tests/fuzz/targets has one `Registration`.
const std::vector<Target>& targets();

struct Registration {
  explicit Registration(const Target& target);
};

/// States what must be true whatever the input is.
void require(bool holds, std::string_view property, std::string_view evidence = {});
void require_utf8(std::string_view text, std::string_view what);
Json require_json(std::string_view text, std::string_view what);

/// A folder that lasts as long as the program.
const std::string& scratch_folder();
/// Writes a file there, and returns its path.
std::string scratch_file(std::string_view name, std::string_view contents);

/// The paths below a folder that end in one of these ways, in order.
std::vector<std::string> find_files(const std::string& folder,
                                    std::initializer_list<std::string_view> endings = {""});
/// The lines of a file that are neither blank nor comments.
std::vector<std::string> lines_of(const std::string& path);

}  // namespace treadle::fuzz
