#include "text/detokenizer.h"

#include <gtest/gtest.h>

#include <random>

#include "core/utf8.h"
#include "tokenizer_files.h"

namespace treadle {
namespace {

TEST(Detokenizer, HoldsACharacterUntilItIsWhole) {
  for (const Json& file : {byte_level_file(), sentencepiece_file()}) {
    const Tokenizer tokenizer = load_file(file);
    Detokenizer stream(tokenizer, false);
    for (const int32_t byte : {0xF0, 0x9F, 0xA6}) EXPECT_EQ(stream.push(byte), "");
    EXPECT_EQ(stream.push(0x80), "🦀");
    EXPECT_EQ(stream.push(0xF0), "");
    EXPECT_EQ(stream.push(0x9F), "");
    EXPECT_EQ(stream.finish(), "\uFFFD");
    EXPECT_EQ(stream.finish(), "");
  }
}

TEST(Detokenizer, DropsTheFirstSpaceOnlyAtTheStartOfAText) {
  const Tokenizer tokenizer = load_file(sentencepiece_file());
  const int32_t word = *tokenizer.id_of("▁hi");
  Detokenizer opening(tokenizer, false);
  EXPECT_EQ(opening.push(tokenizer.size()), "");
  EXPECT_EQ(opening.push(word), "hi");
  EXPECT_EQ(opening.push(word), " hi");
  EXPECT_EQ(opening.push(*tokenizer.id_of("</s>")), "</s>");
  EXPECT_EQ(Detokenizer(tokenizer, true).push(word), " hi");
}

TEST(Detokenizer, GivesValidPiecesThatAddUpToTheWhole) {
  const Tokenizer tokenizer = load_file(sentencepiece_file());
  std::mt19937 random(1);
  Detokenizer stream(tokenizer, true);
  std::string bytes;
  std::string text;
  for (int i = 0; i < 20000; ++i) {
    const auto id = static_cast<int32_t>(random() % (tokenizer.size() + 5));
    const std::string piece = stream.push(id);
    ASSERT_EQ(valid_utf8_prefix(piece), piece.size());
    text += piece;
    bytes += tokenizer.bytes_of(id);
  }
  EXPECT_EQ(text + stream.finish(), repair_utf8(bytes));
}

}  // namespace
}  // namespace treadle
