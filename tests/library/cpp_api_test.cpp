// The C++ API as the shared library exports it.

#include <algorithm>
#include <atomic>

#include "support/support.h"
#include "treadle/device.h"
#include "treadle/stream.h"

namespace treadle {
namespace {

using Ids = std::vector<int32_t>;

class Library : public testing::Test {
 protected:
  static constexpr const char* kFolder = "tests/goldens/llama";
  const Request endless_{.prompt = Ids{4, 5, 6}, .ignore_eos = true};
  Model model_ = Model::load(kFolder, {.device = "cpu", .threads = 1, .rolling_kv_size = 256});
};

TEST_F(Library, AStreamGivesWhatGenerateDoes) {
  const Request request{.prompt = "The loom", .max_tokens = 12};
  Stream<Event> stream(model_, {request, request});
  Reply replies[2];
  while (const std::optional<Event> event = stream.next()) replies[event->index].add(*event);
  EXPECT_TRUE(stream.finished());
  for (const Reply& reply : replies) EXPECT_EQ(reply.text, model_.generate(request).text);
}

TEST_F(Library, DroppingAStreamEndsItsRequests) {
  Request request = endless_;
  std::atomic<int> calls = 0;
  request.on_logits = [&](auto, auto) { ++calls; };
  Stream<Event>(model_, {request}).next();
  const int seen = calls;
  model_.generate({.prompt = "a", .max_tokens = 5});
  EXPECT_EQ(calls, seen);
}

TEST_F(Library, AStreamOutlivesItsModel) {
  Stream<Event> stream(model_, {endless_});
  { const Model dropped = std::move(model_); }
  Reply reply;
  while (const std::optional<Event> event = stream.next()) reply.add(*event);
  EXPECT_EQ(reply.finish, Finish::cancelled);
}

TEST_F(Library, NextLogitsAreThoseThatGenerationDrawsFrom) {
  const std::vector<Request> requests = {{.prompt = "The loom", .max_tokens = 1},
                                         {.prompt = Chat().add("user", "Hello"), .max_tokens = 1}};
  const std::vector<std::vector<float>> rows = model_.next_logits(requests);
  ASSERT_EQ(rows.size(), 2);
  for (size_t index = 0; index < rows.size(); ++index) {
    EXPECT_EQ(std::ssize(rows[index]), model_.info().vocabulary);
    EXPECT_EQ(std::ranges::max_element(rows[index]) - rows[index].begin(),
              model_.generate(requests[index]).tokens.at(0).id);
  }
  EXPECT_NE(rows[0], rows[1]);
}

TEST_F(Library, TokensSayWhetherTheyWereDrafted) {
  Model drafted = Model::load(kFolder, {.device = "cpu", .draft_model = kFolder, .draft_tokens = 3});
  for (Model* model : {&model_, &drafted}) {
    int from_draft = 0;
    const Reply reply = model->generate({.prompt = "The loom", .max_tokens = 20, .ignore_eos = true},
                                        [&](const Event& event) {
                                          from_draft += event.from_draft ? 1 : 0;
                                          return true;
                                        });
    EXPECT_EQ(from_draft, reply.usage.accepted_drafts);
    EXPECT_EQ(from_draft > 0, model == &drafted);
  }
}

TEST_F(Library, TheLockedMemoryLimitLocksAndUnlocks) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "buffers come from the sanitizer's heap, which is not the one that is locked";
#endif
  constexpr size_t kLimit = size_t{2} << 20;
  EXPECT_EQ(model_.set_locked_memory_limit(kLimit), 0);
  EXPECT_EQ(model_.stats().locked_bytes, kLimit);
  EXPECT_EQ(model_.set_locked_memory_limit(0), kLimit);
  EXPECT_EQ(model_.stats().locked_bytes, 0);
}

TEST(Devices, TellTheirMemoryOrTheirObstacle) {
  const DeviceInfo cpu = device_info("cpu");
  EXPECT_EQ(cpu.obstacle, "");
  EXPECT_EQ(cpu.kernel_sets.at(0), "portable");
  EXPECT_TRUE(cpu.free_bytes > 0 && cpu.free_bytes <= cpu.total_bytes);
  const DeviceInfo cuda = device_info("cuda");
  EXPECT_EQ(cuda.obstacle.empty(), cuda.total_bytes > 0);
  EXPECT_EQ(device_info().name, cuda.obstacle.empty() ? "cuda" : "cpu");
  EXPECT_TRUE(fails_with([] { device_info("tpu"); }, {"unknown device"}));
}

}  // namespace
}  // namespace treadle
