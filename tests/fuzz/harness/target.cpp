#include "fuzz/harness/target.h"

#include <algorithm>
#include <filesystem>

#include "core/error.h"
#include "core/file.h"
#include "core/utf8.h"
#include "support/support.h"

namespace treadle::fuzz {
namespace {

std::vector<Target>& registered() {
  static std::vector<Target> all;
  return all;
}

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of(separators), text.size());
    if (end > 0) parts.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

}  // namespace

bool Target::accepts(std::string_view input) const {
  try {
    run(input);
    return true;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::internal) throw;
    return false;
  }
}

std::vector<std::string> Target::words() const {
  return split(dictionary, " \n");
}

const std::vector<Target>& targets() {
  return registered();
}

Registration::Registration(const Target& target) {
  registered().push_back(target);
}

void require(bool holds, std::string_view property, std::string_view evidence) {
  if (!holds) fail(ErrorKind::internal, "it is not true that {}: {}", property, evidence);
}

void require_utf8(std::string_view text, std::string_view what) {
  if (valid_utf8_prefix(text) != text.size()) fail(ErrorKind::internal, "{} is not UTF-8: {}", what, text);
}

Json require_json(std::string_view text, std::string_view what) {
  try {
    return Json::parse(text, what);
  } catch (const Error& error) {
    fail(ErrorKind::internal, "{}: {}", error.what(), text);
  }
}

const std::string& scratch_folder() {
  static const TemporaryFolder kFolder;
  return kFolder.path();
}

std::string scratch_file(std::string_view name, std::string_view contents) {
  std::string path = fmt::format("{}/{}", scratch_folder(), name);
  // ext4 starts to write a file to the disk when it is overwritten, but not when it is made anew.
  std::filesystem::remove(path);
  File::create(path).write_at(0, contents.data(), contents.size());
  return path;
}

std::vector<std::string> find_files(const std::string& folder,
                                    std::initializer_list<std::string_view> endings) {
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    const auto ends_it = [&](std::string_view ending) { return entry.path().native().ends_with(ending); };
    if (entry.is_regular_file() && std::ranges::any_of(endings, ends_it)) paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

std::vector<std::string> lines_of(const std::string& path) {
  std::vector<std::string> lines = split(read_file(path), "\n");
  std::erase_if(lines, [](const std::string& line) { return line.starts_with("# "); });
  return lines;
}

}  // namespace treadle::fuzz
