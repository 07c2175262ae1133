// Runs the fuzz targets without libFuzzer: on their seeds, on past findings and on seeded mutations.

#include <fmt/core.h>

#include "core/file.h"
#include "fuzz/harness/mutator.h"
#include "support/support.h"

namespace treadle::fuzz {

void PrintTo(const Target& target, std::ostream* out) {
  *out << target.name;
}

namespace {

class Fuzz : public testing::TestWithParam<Target> {
 protected:
  static bool accepts(const std::string& input) {
    try {
      return GetParam().accepts(input);
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what() << "\nThe input: " << testing::PrintToString(input.substr(0, 4000));
      return false;
    }
  }
};

TEST_P(Fuzz, TakesItsSeeds) {
  const std::vector<std::string> seeds = GetParam().seeds();
  ASSERT_FALSE(seeds.empty());
  for (const std::string& seed : seeds)
    EXPECT_NO_THROW(GetParam().run(seed)) << testing::PrintToString(seed.substr(0, 1000));
}

TEST_P(Fuzz, SurvivesPastFindings) {
  const std::string folder = fmt::format("tests/fuzz/findings/{}", GetParam().name);
  if (!is_directory(folder)) return;
  for (const std::string& path : find_files(folder)) {
    SCOPED_TRACE(path);
    accepts(read_file(path));
  }
}

TEST_P(Fuzz, SurvivesMutations) {
  const std::vector<std::string> seeds = GetParam().seeds();
  const Mutator mutator(GetParam());
  Mutator::Random random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  int accepted = 0;
  for (int round = 0; round < GetParam().mutations_in_ci && !HasFailure(); ++round) {
    const std::string& seed = seeds[random() % seeds.size()];
    const auto document = round % 4 > 0 ? mutator.change_document(seed, random) : std::nullopt;
    accepted += accepts(document ? *document : mutator.change_bytes(seed, random)) ? 1 : 0;
  }
  EXPECT_GT(accepted, 0) << "no mutation gets past the parser's checks";
}

INSTANTIATE_TEST_SUITE_P(Each, Fuzz, testing::ValuesIn(targets()), testing::PrintToStringParamName());

}  // namespace
}  // namespace treadle::fuzz
