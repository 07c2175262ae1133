#include "treadle/c_api.h"

#include <algorithm>
#include <cmath>
#include <future>

#include "core/json.h"
#include "support/support.h"
#include "treadle/speech.h"

namespace treadle {
namespace {

constexpr const char* kFolder = "tests/goldens/llama";
constexpr const char* kHello = R"([{"role": "user", "content": "Hello"}])";

template <typename T>
using Owned = std::unique_ptr<const T, decltype(&treadle_free)>;

/// "kind: message", or nothing for success.
std::string outcome(const treadle_error* error) {
  const Owned<treadle_error> owned(error, treadle_free);
  return owned ? std::to_string(owned->kind) + ": " + owned->message : "";
}

/// Calls a function that must succeed, and takes its result.
template <typename T, typename Function, typename... Arguments>
Owned<T> result_of(Function function, Arguments... arguments) {
  const T* result = nullptr;
  if (const std::string failure = outcome(function(arguments..., &result)); !failure.empty())
    throw std::runtime_error(failure);
  return {result, treadle_free};
}

std::string text_of(treadle_bytes bytes) {
  return {bytes.data, bytes.size};
}

template <typename Span>
auto values_of(Span span) {
  return std::vector(span.data, span.data + span.size);
}

class CApi : public testing::Test {
 protected:
  ~CApi() override { treadle_model_free(model_); }
  void SetUp() override { load(kFolder); }

  void load(const char* folder) {
    treadle_model_free(model_);
    const treadle_load_options options{
        .struct_size = sizeof options, .device = "cpu", .threads = 1, .context_size = 2000};
    ASSERT_EQ(outcome(treadle_load(folder, &options, &model_)), "");
    peer_ = Model::load(folder, {.device = "cpu", .threads = 1, .context_size = 2000});
  }

  Owned<treadle_reply> generate(const treadle_request& request) {
    return result_of<treadle_reply>(treadle_generate, model_, &request, 1);
  }

  std::string refusal(const treadle_request& request) {
    const treadle_reply* reply = nullptr;
    std::string failure = outcome(treadle_generate(model_, &request, 1, &reply));
    EXPECT_EQ(reply, nullptr);
    return failure;
  }

  treadle_model* model_ = nullptr;
  std::optional<Model> peer_;  // The same model through the C++ API.
  treadle_request request_{.struct_size = sizeof request_, .text = "The loom", .max_tokens = 12};
};

TEST_F(CApi, SamplingAndScoresAreThoseOfTheCppApi) {
  const treadle_logit_bias bias{7, 2.5F};
  request_.temperature = {true, 1.5F};
  request_.top_k = {true, 50};
  request_.repetition_penalty = {true, 1.3F};
  request_.logit_bias = &bias;
  request_.logit_bias_count = 1;
  request_.seed = {true, 0};
  request_.top_logprobs = {true, 2};
  request_.score_prompt = true;
  const auto reply = generate(request_);
  const Reply expected = peer_->generate({.prompt = "The loom",
                                          .sampling = {.temperature = 1.5F,
                                                       .top_k = 50,
                                                       .logit_bias = {{7, 2.5F}},
                                                       .repetition_penalty = 1.3F,
                                                       .seed = 0},
                                          .max_tokens = 12,
                                          .top_logprobs = 2});
  EXPECT_EQ(text_of(reply->text), expected.text);
  ASSERT_EQ(reply->token_count, expected.tokens.size());
  for (size_t index = 0; index < reply->token_count; ++index) {
    EXPECT_EQ(reply->tokens[index].logprob, expected.tokens[index].logprob);
    EXPECT_EQ(reply->tokens[index].alternatives[1].id, expected.tokens[index].alternatives[1].id);
  }
  EXPECT_EQ(reply->prompt_token_count, reply->usage->prompt_tokens);
  EXPECT_EQ(reply->usage->generated_tokens, reply->token_count);
  EXPECT_GT(reply->usage->generation_rate, 0);
}

TEST_F(CApi, TextGoesToTokensAndBack) {
  const std::string text("a\0b 🦀", 8);
  const auto tokens = result_of<treadle_ids>(treadle_tokenize, model_, text.data(), text.size(), false);
  EXPECT_EQ(values_of(*tokens), peer_->tokenize(text, false));
  EXPECT_EQ(text_of(*result_of<treadle_bytes>(treadle_detokenize, model_, tokens->data, tokens->size, false)),
            text);
  int32_t end = 0;
  ASSERT_EQ(outcome(treadle_token_id(model_, "<|im_end|>", &end)), "");
  EXPECT_EQ(end, result_of<treadle_model_info>(treadle_get_model_info, model_)->eos_token);
  EXPECT_STREQ(result_of<treadle_bytes>(treadle_token_bytes, model_, end)->data, "<|im_end|>");

  const treadle_chat chat{.struct_size = sizeof chat, .messages = kHello};
  EXPECT_STREQ(result_of<treadle_bytes>(treadle_apply_template, model_, &chat)->data,
               "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n");
  EXPECT_EQ(values_of(*result_of<treadle_ids>(treadle_tokenize_chat, model_, &chat)),
            peer_->tokenize(Chat{kHello}));
}

TEST_F(CApi, AChatCallsTools) {
  const treadle_chat chat{.struct_size = sizeof chat,
                          .messages = kHello,
                          .tools = R"([{"type": "function", "function": {"name": "weave", "strict": true,
                              "parameters": {"type": "object", "additionalProperties": false,
                                             "properties": {"n": {"const": 3}}, "required": ["n"]}}}])",
                          .tool_choice = TREADLE_TOOLS_NAMED,
                          .tool_name = "weave"};
  const auto reply = generate({.struct_size = sizeof request_, .chat = &chat, .max_tokens = 200});
  ASSERT_EQ(reply->tool_call_count, 1);
  EXPECT_STREQ(reply->tool_calls[0].name, "weave");
  EXPECT_EQ(Json::parse(text_of(reply->tool_calls[0].arguments)), Json::object({{"n", 3}}));
  EXPECT_EQ(reply->finish, TREADLE_FINISH_TOOL_CALLS);
}

TEST_F(CApi, AChatTakesImages) {
  load("tests/media_goldens/qwen3_vl");
  const Media image = Media::from_file(Media::Kind::image, "tests/media/files/turned.jpg");
  const Chat expected = Chat().add("user", "Hello", std::span(&image, 1));
  const treadle_media media{TREADLE_MEDIA_IMAGE, {image.bytes->data(), image.bytes->size()}};
  const treadle_chat chat{
      .struct_size = sizeof chat, .messages = expected.messages.c_str(), .media = &media, .media_count = 1};
  const treadle_request request{.struct_size = sizeof request, .chat = &chat};
  EXPECT_EQ(values_of(*result_of<treadle_floats>(treadle_next_logits, model_, &request, 1)),
            peer_->next_logits({{.prompt = expected}})[0]);
}

TEST_F(CApi, EachRequestOfABatchHasItsOwnProcessorAndFate) {
  int32_t forced = 40;
  const char* choices[] = {"warp", "weft"};
  treadle_request requests[] = {request_, request_, request_};
  requests[0].on_logits_context = &forced;
  requests[0].on_logits = [](void* token, const int32_t*, size_t, float* logits, size_t) {
    logits[*static_cast<int32_t*>(token)] = 1e4F;
    return true;
  };
  requests[1].on_logits = [](void*, const int32_t*, size_t, float*, size_t) { return false; };
  requests[2].choices = {choices, 2};
  const treadle_reply* replies[3];
  ASSERT_EQ(outcome(treadle_generate(model_, requests, 3, replies)), "");
  EXPECT_EQ(
      std::ranges::count(std::span(replies[0]->tokens, replies[0]->token_count), 40, &treadle_token::id), 12);
  EXPECT_EQ(replies[0]->error, nullptr);
  EXPECT_EQ(replies[1]->finish, TREADLE_FINISH_FAILED);
  EXPECT_STREQ(replies[1]->error->message, "on_logits returned false");
  EXPECT_EQ(std::ranges::count(choices, text_of(replies[2]->text)), 1);
  std::ranges::for_each(replies, treadle_free);
}

TEST_F(CApi, AStreamTimesOutAndIsCancelledFromAnotherThread) {
  std::promise<void> cancelled;
  std::future<void> gate = cancelled.get_future();
  request_.on_logits_context = &gate;
  request_.on_logits = [](void* context, const int32_t*, size_t, float*, size_t) {
    static_cast<std::future<void>*>(context)->wait();
    return true;
  };
  treadle_stream* stream = nullptr;
  ASSERT_EQ(outcome(treadle_stream_start(model_, &request_, 1, &stream)), "");
  EXPECT_EQ(result_of<treadle_event>(treadle_stream_next, stream, -1)->kind, TREADLE_EVENT_PROGRESS);
  EXPECT_EQ(result_of<treadle_event>(treadle_stream_next, stream, 1), nullptr);
  EXPECT_FALSE(treadle_stream_finished(stream));

  const auto canceller = std::async(std::launch::async, [&] {
    EXPECT_EQ(outcome(treadle_stream_cancel(stream)), "");
    cancelled.set_value();
  });
  Owned<treadle_event> last(nullptr, treadle_free);
  while (auto event = result_of<treadle_event>(treadle_stream_next, stream, -1)) last = std::move(event);
  canceller.wait();
  EXPECT_TRUE(treadle_stream_finished(stream));
  treadle_stream_free(stream);
  treadle_model_free(std::exchange(model_, nullptr));
  EXPECT_EQ(last->finish, TREADLE_FINISH_CANCELLED);
  EXPECT_EQ(last->usage->generated_tokens, 1);
}

TEST_F(CApi, StructsOfOtherReleasesAreRead) {
  const std::string expected = text_of(generate(request_)->text);
  treadle_request older = request_;
  older.struct_size = offsetof(treadle_request, adapter);
  older.adapter = "beyond the end, so not to be read";
  EXPECT_EQ(text_of(generate(older)->text), expected);

  struct {
    treadle_request known;
    uint64_t added = 0;
  } newer[2] = {{request_}, {request_}};
  for (auto& one : newer) one.known.struct_size = sizeof one;
  const treadle_reply* replies[2];
  ASSERT_EQ(outcome(treadle_generate(model_, &newer[0].known, 2, replies)), "");
  EXPECT_EQ(text_of(replies[1]->text), expected);
  std::ranges::for_each(replies, treadle_free);
  newer[0].added = 1;
  EXPECT_TRUE(refusal(newer[0].known).starts_with("0: requests[0] sets a field that Treadle"));
}

TEST_F(CApi, MistakesAreErrors) {
  constexpr size_t kSize = sizeof request_;
  const std::string long_text(5000, '~');
  const treadle_chat chat{.struct_size = sizeof chat, .messages = kHello, .tool_choice = 9};
  EXPECT_EQ(refusal({.text = "a"}), "0: requests[0].struct_size is 0; set it to the size of the struct");
  EXPECT_EQ(refusal({kSize}), "0: a request needs exactly one of text, tokens and chat");
  EXPECT_EQ(refusal({.struct_size = kSize, .tokens = {nullptr, 3}}), "0: tokens is null, but its size is 3");
  EXPECT_EQ(refusal({.struct_size = kSize, .chat = &chat}), "0: tool_choice must be from 0 to 3, but is 9");
  EXPECT_TRUE(refusal({.struct_size = kSize, .text = "a", .regex = "a", .json_object = true})
                  .starts_with("0: a request takes only one of"));
  EXPECT_TRUE(refusal({kSize, long_text.c_str()}).starts_with("1: prompt is too long"));
  EXPECT_EQ(outcome(treadle_clear_cache(nullptr)), "0: the model is null");
  EXPECT_EQ(outcome(treadle_get_stats(model_, nullptr)), "0: the place for the result is null");
  treadle_model* other = model_;
  EXPECT_TRUE(outcome(treadle_load("./absent", nullptr, &other)).starts_with("0: there is no folder"));
  EXPECT_EQ(other, nullptr);
}

TEST_F(CApi, MemoryIsCountedAndLimited) {
  const auto stats = [&] { return *result_of<treadle_stats>(treadle_get_stats, model_); };
  generate(request_);
  const treadle_stats before = stats();
  EXPECT_GT(before.cached_bytes, 0);
  EXPECT_EQ(outcome(treadle_clear_cache(model_)), "");
  EXPECT_EQ(outcome(treadle_reset_peak_memory(model_)), "");
  EXPECT_EQ(stats().cached_bytes, 0);
  EXPECT_LT(stats().peak_bytes, before.peak_bytes);
  for (const auto set :
       {treadle_set_memory_limit, treadle_set_cache_limit, treadle_set_locked_memory_limit}) {
    const uint64_t limit = set == treadle_set_memory_limit ? 1'000'000'000 : 1'000'000;
    uint64_t previous = 0;
    EXPECT_EQ(outcome(set(model_, limit, nullptr)), "");
    EXPECT_EQ(outcome(set(model_, limit + 1, &previous)), "");
    EXPECT_EQ(previous, limit);
  }
  EXPECT_TRUE(outcome(treadle_set_memory_limit(model_, 1, nullptr)).starts_with("2: a memory limit"));
  EXPECT_GT(result_of<treadle_device_info>(treadle_get_device_info, "cpu")->total_bytes, before.peak_bytes);
}

TEST_F(CApi, SpeechComesWholeOrInPiecesWithItsLogits) {
  load("tests/models/speech/fish_omni_small");
  int steps = 0;
  const treadle_speech_request request{.struct_size = sizeof request,
                                       .text = "Hello.",
                                       .seed = {true, 1},
                                       .max_frames = 3,
                                       .min_frames = 3,
                                       .on_logits =
                                           [](void* count, int32_t, const float* logits, size_t size) {
                                             ++*static_cast<int*>(count);
                                             return std::isfinite(logits[size - 1]);
                                           },
                                       .on_logits_context = &steps};
  const auto whole = result_of<treadle_speech>(treadle_speak, model_, &request);
  EXPECT_EQ(steps, 3);
  EXPECT_EQ(whole->end, TREADLE_SPEECH_LENGTH);
  EXPECT_EQ(values_of(whole->codes),
            peer_->speak({.text = "Hello.", .seed = 1, .max_frames = 3, .min_frames = 3}).codes);

  treadle_speech_stream* stream = nullptr;
  ASSERT_EQ(outcome(treadle_speech_stream_start(model_, &request, &stream)), "");
  std::vector<float> samples;
  while (const auto piece = result_of<treadle_speech>(treadle_speech_stream_next, stream, -1))
    std::ranges::copy(values_of(piece->samples), std::back_inserter(samples));
  EXPECT_TRUE(treadle_speech_stream_finished(stream));
  treadle_speech_stream_free(stream);
  EXPECT_EQ(samples, values_of(whole->samples));
}

}  // namespace
}  // namespace treadle
