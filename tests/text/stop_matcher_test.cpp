#include "text/stop_matcher.h"

#include <gtest/gtest.h>

#include <random>

namespace treadle {
namespace {

TEST(StopMatcher, MatchesAtAnyOffsetAcrossPieces) {
  StopMatcher matcher({"END"});
  EXPECT_EQ(matcher.push(" EN"), " ");
  EXPECT_EQ(matcher.matched(), std::nullopt);
  EXPECT_EQ(matcher.push("Ding"), "");
  EXPECT_EQ(matcher.matched(), "END");
  EXPECT_EQ(matcher.push("more") + matcher.finish(), "");
}

TEST(StopMatcher, LosesNoTextBeforeAStopOrTheEnd) {
  StopMatcher unfinished({"##x"});
  EXPECT_EQ(unfinished.push("a###"), "a#");
  EXPECT_EQ(unfinished.finish(), "##");
  EXPECT_EQ(StopMatcher({"\n"}).push("!\n"), "!");
}

TEST(StopMatcher, TakesTheEarliestWhateverTheOrderOfTheList) {
  StopMatcher matcher({"three", "wo", "two"});
  EXPECT_EQ(matcher.push("one two three"), "one ");
  EXPECT_EQ(matcher.matched(), "two");
}

TEST(StopMatcher, HoldsWholeCharactersAndIgnoresEmptyStops) {
  StopMatcher matcher({"", "é!"});
  EXPECT_EQ(matcher.push("è"), "è");
  EXPECT_EQ(matcher.push("é"), "");
  EXPECT_EQ(matcher.push("?"), "é?");
}

/// The text before the first stop to be completed.
std::string cut_plainly(const std::string& text, const std::vector<std::string>& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    size_t longest = 0;
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop)) longest = std::max(longest, stop.size());
    }
    if (longest > 0) return text.substr(0, end - longest);
  }
  return text;
}

TEST(StopMatcher, AgreesWithAPlainSearchHoweverTheTextIsDivided) {
  std::mt19937 random(1);
  const auto letters = [&](size_t length) {
    std::string text(length, '\0');
    for (char& letter : text) letter = "ab"[random() % 2];
    return text;
  };
  for (int trial = 0; trial < 2000; ++trial) {
    const std::vector<std::string> stops = {letters(2 + random() % 6), letters(2 + random() % 6)};
    StopMatcher matcher(stops);
    std::string text;
    std::string emitted;
    for (int i = 0; i < 8; ++i) {
      const std::string piece = letters(random() % 6);
      text += piece;
      emitted += matcher.push(piece);
    }
    ASSERT_EQ(emitted + matcher.finish(), cut_plainly(text, stops));
  }
}

}  // namespace
}  // namespace treadle
