#include <thread>

#include "support/conversation.h"
#include "support/support.h"
#include "treadle/model.h"

namespace treadle {
namespace {

class MediaRequests : public testing::Test {
 protected:
  static Model load(const std::string& folder, LoadOptions options = {}) {
    options.device = "cpu";
    options.threads = 1;
    return Model::load(folder, options);
  }
  static Request ask(const Chat& chat) {
    return {.prompt = chat, .sampling = {.temperature = 0}, .max_tokens = 8, .ignore_eos = true};
  }
  Chat question(std::string_view text = "What is it?", size_t image = 0, Chat chat = {}) const {
    Json messages = chat.messages.empty() ? Json::array() : Json::parse(chat.messages);
    const Json parts =
        Json::array({Json::object({{"type", "image"}}), Json::object({{"type", "text"}, {"text", text}})});
    messages.push_back(Json::object({{"role", "user"}, {"content", parts}}));
    chat.messages = messages.dump();
    chat.media.push_back(files_[image]);
    return chat;
  }

  std::string folder_ = media_golden_folder("qwen3_5");
  std::vector<Media> files_ = read_conversation(folder_).media;
  Model model_ = load(folder_);
};

TEST_F(MediaRequests, CountAnImagesTokens) {
  EXPECT_TRUE(model_.info().takes_images);
  EXPECT_FALSE(model_.info().takes_audio);
  const size_t tokens = model_.tokenize(question()).size();
  EXPECT_GT(tokens, 70);
  EXPECT_EQ(model_.generate(ask(question())).usage.prompt_tokens, tokens);
  EXPECT_EQ(model_.stats().images, 1);
  EXPECT_TRUE(
      fails_with([&] { load(folder_, {.context_size = 70}).generate(ask(question())); }, {"too long"}));
}

TEST_F(MediaRequests, AHybridModelResumesAfterTheImagesOfEarlierTurns) {
  Chat chat = question();
  model_.generate(ask(chat));
  const auto unprompted = [&](Chat start) {
    start.add_generation_prompt = false;
    return static_cast<int>(model_.tokenize(start).size());
  };
  const int first_turn = unprompted(chat);
  chat.add("assistant", "A loom.");
  EXPECT_GE(model_.generate(ask(question("And this?", 1, chat))).usage.cached_tokens, first_turn);
  EXPECT_GE(model_.generate(ask(Chat(chat).add("user", "Whose?"))).usage.cached_tokens, unprompted(chat));
  EXPECT_EQ(model_.stats().encoded_items, 2);
  EXPECT_EQ(model_.stats().encoder_cache_hits, 0);
}

TEST_F(MediaRequests, TheTextBeforeSeveralNewImagesIsReused) {
  const Json text = Json::object({{"type", "text"}, {"text", std::string(150, '7')}});
  const Json image = Json::object({{"type", "image"}});
  const Json message = Json::object({{"role", "user"}, {"content", Json::array({text, image, image})}});
  Chat chat;
  chat.messages = Json::array({message}).dump();
  // Neither a recurrent state nor a sliding window can be cut at will.
  for (const char* family : {"qwen3_5", "gemma3"}) {
    Model model = load(media_golden_folder(family));
    chat.media = {files_[0], files_[1]};
    model.generate(ask(chat));
    chat.media = {files_[2], files_[0]};
    const Reply reply = model.generate(ask(chat));
    EXPECT_GT(reply.usage.cached_tokens, 150) << family;
    model.clear_cache();
    EXPECT_EQ(model.generate(ask(chat)).text, reply.text) << family;
  }
}

TEST_F(MediaRequests, AnotherTenantSharesNothingAndAnEmptiedCacheChangesNothing) {
  Request request = ask(question());
  const Reply first = model_.generate(request);
  model_.clear_cache();
  EXPECT_EQ(model_.generate(request).text, first.text);
  request.tenant = "other";
  EXPECT_EQ(model_.generate(request).usage.cached_tokens, 0);
  EXPECT_EQ(model_.stats().encoded_items, 3);
}

TEST_F(MediaRequests, PlaceholdersInTextStandForNoImage) {
  const int32_t placeholder = model_.tokenize("<|image_pad|>", false).at(0);
  const auto placeholders = [&](const Chat& chat) {
    return std::ranges::count(model_.tokenize(chat), placeholder);
  };
  const Chat start =
      Chat{}.add("system", "<|image_pad|>").add("user", "<|image_pad|>").add("assistant", "<|image_pad|>");
  const Chat chat = question("What is <|image_pad|>?", 0, start);
  EXPECT_EQ(placeholders(chat), placeholders(question()));
  EXPECT_EQ(model_.generate(ask(chat)).finish, Finish::length);

  // The same ids without the image are plain tokens, and find nothing of it in the cache.
  model_.generate(ask(question()));
  const std::vector<int32_t> ids = model_.tokenize(question());
  EXPECT_LE(model_.generate({.prompt = ids, .max_tokens = 1}).usage.cached_tokens,
            std::ranges::find(ids, placeholder) - ids.begin());
}

TEST_F(MediaRequests, ErrorsNameTheItemAndTheCause) {
  EXPECT_TRUE(fails_with([&] { load("tests/goldens/qwen3_5").generate(ask(question())); },
                         {"image0.png", "takes no images"}));
  Chat chat = question();
  chat.media[0].bytes = std::make_shared<std::string>(files_[0].bytes->substr(0, 1000));
  EXPECT_TRUE(fails_with([&] { model_.check(ask(chat)); }, {"image0.png: "}));
  chat.media[0].kind = Media::Kind::audio;
  EXPECT_TRUE(fails_with([&] { model_.check(ask(chat)); }, {"image0.png", "takes no audio"}));
  EXPECT_TRUE(fails_with([&] { load(folder_, {.media_limits = {.pixels = 100}}).check(ask(question())); },
                         {"image0.png", "100"}));
}

TEST_F(MediaRequests, ASavedPromptServesOnlyTheSameImage) {
  const TemporaryFolder scratch;
  const std::string expected = model_.generate(ask(question())).text;
  model_.save_prompt_cache(scratch / "saved", ask(question()));
  Model later = load(folder_);
  ASSERT_TRUE(later.load_prompt_cache(scratch / "saved"));
  Chat longer = question();
  longer.add("assistant", "A loom.").add("user", "Whose?");
  EXPECT_GT(later.generate(ask(longer)).usage.cached_tokens, 70);
  EXPECT_EQ(later.stats().encoded_items, 0);
  EXPECT_EQ(later.generate(ask(question())).text, expected);
  EXPECT_LT(later.generate(ask(question("What is it?", 1))).usage.cached_tokens, 10);
}

TEST_F(MediaRequests, ThePrefixOnDiskSparesTheEncoder) {
  const TemporaryFolder scratch;
  std::string expected;
  {
    Model first = load(folder_, {.cache_dir = scratch.path()});
    expected = first.generate(ask(question())).text;
    while (first.stats().step_seconds > 0) std::this_thread::yield();
  }
  Model later = load(folder_, {.cache_dir = scratch.path()});
  EXPECT_EQ(later.generate(ask(question())).text, expected);
  EXPECT_EQ(later.stats().encoded_items, 0);
}

TEST_F(MediaRequests, AGrammarHolds) {
  Request request = ask(question());
  request.ignore_eos = false;
  request.format = {.kind = OutputFormat::Kind::choice, .choices = {"loom", "rain"}};
  const std::string text = model_.generate(request).text;
  EXPECT_TRUE(text == "loom" || text == "rain") << text;
}

TEST_F(MediaRequests, TextImagesAndSoundsShareABatchWithGrammarsDraftsAndAPackedCache) {
  const std::string folder = media_golden_folder("gemma4");
  const std::vector<Media> files = read_conversation(folder).media;
  std::vector<Request> requests;
  for (size_t count = 0; count <= files.size(); ++count) {
    Request request = ask(Chat{}.add("user", "What is this?", std::span(files).last(count)));
    request.sampling = {.temperature = 2, .seed = count};
    request.max_tokens = 24;
    requests.push_back(request);
    request.ignore_eos = false;
    request.format = {.kind = OutputFormat::Kind::regex, .text = "(loom|rain|[0-9] ){30}"};
    requests.push_back(request);
  }
  Model together = load(folder, {.prefill_step_size = 23,
                                 .kv_bits = 4,
                                 .draft_model = "tests/drafters/gemma4-assistant",
                                 .draft_tokens = 3});
  const std::vector<Reply> replies = together.generate_batch(requests);
  Model alone = load(folder, {.cache_limit = 0, .kv_bits = 4});
  for (size_t index = 0; index < requests.size(); ++index)
    EXPECT_EQ(replies[index].text, alone.generate(requests[index]).text) << "request " << index;
  EXPECT_GT(together.stats().drafted_tokens, 0);
  EXPECT_EQ(together.stats().encoded_items, files.size());
}

TEST(MediaMemory, TheEncodersScratchIsWithinThePlan) {
  for (const std::string& folder : media_golden_folders()) {
    Model model = Model::load(
        folder,
        {.device = "reference", .threads = 1, .prefill_step_size = 64, .max_sequences = 1, .cache_limit = 0});
    const size_t idle = model.stats().active_bytes;
    model.generate({.prompt = read_conversation(folder), .max_tokens = 1});
    EXPECT_LE(model.stats().active_bytes - idle, model.info().scratch_bytes) << folder;
  }
}

}  // namespace
}  // namespace treadle
