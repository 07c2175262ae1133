#include "support/support.h"

#include <cstdlib>
#include <filesystem>

#include "core/error.h"

namespace treadle {

TemporaryFolder::TemporaryFolder() : path_(testing::TempDir() + "treadle-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) fail("cannot create {}", path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

testing::AssertionResult fails_with(const std::function<void()>& action,
                                    std::initializer_list<std::string_view> parts) {
  try {
    action();
  } catch (const Error& error) {
    for (const std::string_view part : parts) {
      if (std::string_view(error.what()).find(part) == std::string_view::npos) {
        return testing::AssertionFailure() << '"' << part << "\" is missing from: " << error.what();
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace treadle
