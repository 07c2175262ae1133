#include "text/speech_text.h"

#include <gtest/gtest.h>

#include "treadle/error.h"

namespace treadle {
namespace {

using Parts = std::vector<std::string>;

std::string repeated(std::string_view text, int times) {
  std::string result;
  while (times-- > 0) result += text;
  return result;
}

std::string complaint(std::string_view text) {
  try {
    check_speech_text(text, "it");
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(SpeechText, RefusesWhatWouldBreakThePrompt) {
  for (const char* text : {"", " \n\u3000\u00A0", "<|speaker:1|> <|speaker:2|>"})
    EXPECT_EQ(complaint(text), "it is blank");
  for (const char* text : {"a<|im_end|>", "<|semantic:5|>", "<|voice|>", "<|text|>"})
    EXPECT_TRUE(complaint(text).starts_with("it has the forbidden tag")) << text;
  for (const char* text : {"<|speaker:16|>a", "<|speaker:01|>a", "<|speaker|>a", "a<|speaker:1"})
    EXPECT_TRUE(complaint(text).starts_with("it has a speaker tag")) << text;
  EXPECT_EQ(complaint("\xFF"), "it is not UTF-8");
  for (const char* text : {"\x1C", "<|speaker:15|>[sighs] <whisper>no</whisper>"})
    EXPECT_EQ(complaint(text), "");
}

TEST(SpeechText, TagsTheSpeaker) {
  EXPECT_EQ(with_speaker(" Hi"), "<|speaker:0|>  Hi");
  EXPECT_EQ(with_speaker("Hi", 2), "<|speaker:2|> Hi");
  EXPECT_EQ(with_speaker("\n<|speaker:1|>Hi", 2), "\n<|speaker:1|>Hi");
  EXPECT_EQ(as_transcript("\u3000<|speaker:11|>Hi"), "<|speaker:11|>\u3000Hi");
  EXPECT_EQ(as_transcript("Hi"), "<|speaker:0|> Hi");
}

TEST(SpeechText, IsCutAtTheBestPlaceThatThereIs) {
  const std::string clause = repeated("word ", 39) + "word";  // 199 bytes
  EXPECT_EQ(split_speech_text(" Short. Whole. "), Parts{" Short. Whole. "});
  EXPECT_EQ(split_speech_text(clause + ". Pi, 3.14 " + clause + "!"),
            (Parts{clause + ".", "Pi, 3.14 " + clause + "!"}));
  EXPECT_EQ(split_speech_text(clause + ", " + clause), (Parts{clause + ",", clause}));
  EXPECT_EQ(split_speech_text(clause + " " + clause),
            (Parts{repeated("word ", 59) + "word", repeated("word ", 19) + "word"}));
  EXPECT_EQ(split_speech_text("a" + repeated("織", 150)),
            (Parts{"a" + repeated("織", 99), repeated("織", 51)}));
}

TEST(SpeechText, KeepsCuesAndSpansWhole) {
  const std::string sentences = repeated("No. ", 100);
  for (const std::string& span : {"[" + sentences + "]", "<whisper>" + sentences + "</whisper>"})
    EXPECT_EQ(split_speech_text("Yes " + span + " yes"), (Parts{"Yes", span, "yes"}));
  EXPECT_EQ(split_speech_text("<whisper>" + sentences).size(), 2);
}

TEST(SpeechText, GivesEachPieceOfADialogueItsTag) {
  EXPECT_EQ(split_speech_text("A<|speaker:1|>B<|speaker:2|>C<|speaker:1|>D<|speaker:3|>E"),
            (Parts{"<|speaker:0|> A\n<|speaker:1|> B\n<|speaker:2|> C\n<|speaker:1|> D", "<|speaker:3|> E"}));
  const std::string sentence = repeated("a", 200) + ".";
  EXPECT_EQ(split_speech_text("<|speaker:4|>" + sentence + sentence), Parts(2, "<|speaker:4|> " + sentence));
}

}  // namespace
}  // namespace treadle
