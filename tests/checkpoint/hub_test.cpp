#include "checkpoint/hub.h"

#include <algorithm>
#include <filesystem>
#include <future>
#include <set>

#include "checkpoint/mock_hub.h"
#include "core/error.h"
#include "core/file.h"
#include "support/support.h"

namespace treadle {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;
using Request = MockHub::Request;
using Response = MockHub::Response;

constexpr int kAlways = 1000;
constexpr size_t kWeightBytes = 1'000'000;
constexpr const char* kWeights = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";
constexpr const char* kFirstShard = "model-00001-of-00002.safetensors";
constexpr const char* kSecondShard = "model-00002-of-00002.safetensors";

std::string weights() {
  std::string bytes;
  while (bytes.size() < kWeightBytes) bytes += std::to_string(bytes.size());
  return bytes.substr(0, kWeightBytes);
}

std::string index_of(const char* first, const char* second) {
  return Json::object({{"weight_map", Json::object({{"a", first}, {"b", second}})}}).dump();
}

MockHub::Files model_with(MockHub::Files files) {
  files.insert({{"config.json", "{}"},
                {"generation_config.json", "[1]"},
                {"tokenizer.json", "[2]"},
                {"tokenizer_config.json", "[3]"}});
  return files;
}

Names weights_in(const std::string& folder) {
  Names names;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() != ".json") names.insert(entry.path().filename());
  }
  return names;
}

MockHub::Tamper status(int code) {
  return [code](const Request&, Response& response) { response = {.status = code, .body = "No"}; };
}

MockHub::Tamper cut_after(size_t bytes) {
  return [bytes](const Request&, Response& response) { response.cut_after = bytes; };
}

void flip_a_byte(const Request& /*request*/, Response& response) {
  response.body[5] ^= 1;
}

class Hub : public testing::Test {
 protected:
  std::string resolve(const OnDownloadProgress& on_progress = {}) const {
    return resolve_model(MockHub::kId, settings_, on_progress);
  }
  testing::AssertionResult refused(std::initializer_list<std::string_view> parts) const {
    return fails_with([&] { resolve(); }, parts);
  }
  std::string resolve_from(const MockHub& other) {
    settings_.endpoint = other.endpoint();
    return resolve();
  }
  std::string downloaded_weights() const { return read_file(resolve() + "/" + kWeights); }
  std::string partial_blob() const {
    return repository_ + "/blobs/" + hub_.hash_of(kWeights) + ".incomplete";
  }
  void leave_partial_blob(std::string_view contents) const {
    fs::create_directories(repository_ + "/blobs");
    write_file(partial_blob(), contents);
  }
  /// Older versions of huggingface_hub keep no listing.
  void forget_listing() const { fs::remove_all(repository_ + "/trees"); }

  TemporaryFolder cache_;
  std::string repository_ = cache_ / "models--owner--model";
  MockHub hub_{model_with({{kWeights, weights()}})};
  HubSettings settings_{.cache = cache_.path(), .endpoint = hub_.endpoint(), .retry_pause_ms = 1};
};

TEST_F(Hub, PullingFollowsTheLatestCommitAndFetchesOnlyWhatChanged) {
  const std::string first = resolve();
  hub_.put("config.json", "{ }");
  EXPECT_EQ(resolve(), first);
  const std::string second = pull_model(MockHub::kId, settings_, {});
  EXPECT_EQ(read_file(second + "/config.json"), "{ }");
  EXPECT_EQ(resolve(), second);
  EXPECT_EQ(cached_models(settings_).at(0).folder, second);
  EXPECT_LT(cached_models(settings_).at(0).bytes, 2 * kWeightBytes);
}

TEST_F(Hub, TakesFoldersAndRejectsOtherPaths) {
  EXPECT_EQ(resolve_model(cache_.path(), settings_, {}), cache_.path());
  write_file(cache_ / "file", "");
  EXPECT_TRUE(fails_with([&] { resolve_model(cache_ / "file", settings_, {}); }, {"is a file"}));
  for (const char* path :
       {"", "/no/folder", "./absent", "../absent", "~/absent", "a/b/c", "absent/", "a b"}) {
    EXPECT_TRUE(fails_with([&] { resolve_model(path, settings_, {}); }, {"no folder", path}));
  }
  EXPECT_TRUE(hub_.requests().empty());
}

TEST_F(Hub, WritesTheStandardLayout) {
  const std::string folder = resolve();
  EXPECT_EQ(folder, repository_ + "/snapshots/" + hub_.commit());
  EXPECT_EQ(read_file(repository_ + "/refs/main"), hub_.commit());
  for (const char* name : {"config.json", kWeights}) {
    EXPECT_EQ(fs::read_symlink(folder + "/" + name).string(), "../../blobs/" + hub_.hash_of(name));
    EXPECT_TRUE(path_exists(cache_ / (".locks/models--owner--model/" + hub_.hash_of(name) + ".lock")));
  }
  EXPECT_TRUE(downloaded_weights() == weights());
  EXPECT_FALSE(path_exists(partial_blob()));
}

TEST_F(Hub, ReportsProgressUpToTheTotal) {
  std::vector<uint64_t> reports;
  resolve([&](const DownloadProgress& progress) {
    if (progress.file == kWeights && progress.total == kWeightBytes) reports.push_back(progress.done);
  });
  ASSERT_GT(reports.size(), 1U);
  EXPECT_TRUE(std::ranges::adjacent_find(reports, std::greater_equal()) == reports.end());
  EXPECT_EQ(reports.back(), kWeightBytes);
}

TEST_F(Hub, TakesOneSetOfWeights) {
  const MockHub untidy(model_with({{kIndex, index_of(kFirstShard, kSecondShard)},
                                   {kFirstShard, "1"},
                                   {kSecondShard, "2"},
                                   {"model-00001-of-00003.safetensors", "left over"},
                                   {"consolidated.safetensors", "copy"},
                                   {"original/model.safetensors", "copy"},
                                   {"onnx/model.onnx", "copy"},
                                   {"pytorch_model.bin", "copy"},
                                   {"README.md", "words"}}));
  EXPECT_EQ(weights_in(resolve_from(untidy)), (Names{kFirstShard, kSecondShard}));
}

TEST_F(Hub, LooksPastAStaleIndex) {
  const MockHub converted(model_with({{kIndex, index_of("gone.safetensors", "../../outside.safetensors")},
                                      {"../../outside.safetensors", "no"},
                                      {"consolidated.safetensors", "copy"},
                                      {kFirstShard, "1"},
                                      {kSecondShard, "2"}}));
  const std::string folder = resolve_from(converted);
  EXPECT_EQ(weights_in(folder), (Names{kFirstShard, kSecondShard}));
  forget_listing();
  settings_.offline = true;
  EXPECT_EQ(resolve(), folder);
  fs::remove(folder + "/" + kSecondShard);
  EXPECT_TRUE(refused({"HF_HUB_OFFLINE"}));
}

TEST_F(Hub, RefusesAModelInAnotherFormat) {
  const MockHub other(model_with({{"model.gguf", "1"}}));
  EXPECT_TRUE(fails_with([&] { resolve_from(other); }, {"owner/model", "no .safetensors"}));
  EXPECT_TRUE(other.requests("/resolve/").empty());
}

TEST_F(Hub, ACachedModelMakesNoRequest) {
  const std::string folder = resolve();
  const size_t requests = hub_.requests().size();
  hub_.put("config.json", "[4]");
  EXPECT_EQ(resolve(), folder);
  forget_listing();
  EXPECT_EQ(resolve(), folder);
  EXPECT_EQ(hub_.requests().size(), requests);
}

TEST_F(Hub, CompletesAHalfCachedModel) {
  const std::string folder = resolve();
  fs::remove(folder + "/generation_config.json");
  EXPECT_EQ(read_file(resolve() + "/generation_config.json"), "[1]");
  EXPECT_EQ(hub_.requests(kWeights).size(), 1U);

  fs::resize_file(folder + "/" + kWeights, 10);
  EXPECT_TRUE(downloaded_weights() == weights());

  forget_listing();
  fs::remove(repository_ + "/blobs/" + hub_.hash_of(kWeights));
  EXPECT_TRUE(downloaded_weights() == weights());
}

TEST_F(Hub, OfflineGoesWithoutAnOptionalFileButNotWithoutWeights) {
  const std::string folder = resolve();
  settings_.offline = true;
  fs::remove(folder + "/generation_config.json");
  EXPECT_EQ(resolve(), folder);
  fs::resize_file(folder + "/" + kWeights, 10);
  EXPECT_TRUE(refused({"HF_HUB_OFFLINE", cache_.path()}));
}

TEST_F(Hub, ANewCommitSharesBlobsWithTheOld) {
  const std::string old_folder = resolve();
  hub_.put("config.json", "[4]");
  fs::remove(repository_ + "/refs/main");
  EXPECT_EQ(read_file(resolve() + "/config.json"), "[4]");
  EXPECT_EQ(read_file(old_folder + "/config.json"), "{}");
  EXPECT_EQ(hub_.requests(kWeights).size(), 1U);
}

TEST_F(Hub, ResumesForAsLongAsItGetsFurther) {
  hub_.tamper(kWeights, kAlways, cut_after(kWeightBytes / 10));
  EXPECT_TRUE(downloaded_weights() == weights());
  ASSERT_EQ(hub_.requests(kWeights).size(), 10U);
  EXPECT_EQ(hub_.requests(kWeights).back().range_start, kWeightBytes / 10 * 9);
}

TEST_F(Hub, ResumesAfterAnInterruption) {
  struct Interrupt {};
  EXPECT_THROW(resolve([](const DownloadProgress& progress) {
                 if (progress.file == kWeights) throw Interrupt();
               }),
               Interrupt);
  EXPECT_FALSE(path_exists(repository_ + "/refs/main"));
  const size_t kept = fs::file_size(partial_blob());
  EXPECT_GT(kept, 0U);
  EXPECT_TRUE(downloaded_weights() == weights());
  EXPECT_EQ(hub_.requests(kWeights).back().range_start, kept);
}

TEST_F(Hub, StartsAgainWhenTheRangeIsIgnored) {
  leave_partial_blob(weights().substr(0, 1000));
  hub_.tamper(kWeights, 1, [](const Request&, Response& response) { response = {.body = weights()}; });
  EXPECT_TRUE(downloaded_weights() == weights());
  EXPECT_EQ(hub_.requests(kWeights).size(), 1U);
}

TEST_F(Hub, DiscardsADamagedPart) {
  for (const std::string& part : {std::string("damaged"), weights() + "too long"}) {
    fs::remove_all(repository_);
    leave_partial_blob(part);
    EXPECT_TRUE(downloaded_weights() == weights());
  }
}

TEST_F(Hub, RetriesAStalledConnection) {
  settings_.stall_seconds = 1;
  hub_.tamper(kWeights, 1, [](const Request&, Response& response) {
    response.cut_after = 0;
    response.stall = true;
  });
  EXPECT_TRUE(downloaded_weights() == weights());
}

TEST_F(Hub, RetriesABusyServerButNotForever) {
  hub_.tamper(kWeights, kAlways, status(503));
  EXPECT_TRUE(refused({kWeights, "503"}));
  hub_.tamper(kWeights, kAlways, cut_after(0));
  EXPECT_TRUE(refused({kWeights, "lost the connection"}));
  hub_.tamper("/revision/", 3, status(429));
  EXPECT_TRUE(downloaded_weights() == weights());
}

TEST_F(Hub, NeverKeepsAWrongByte) {
  hub_.tamper(kWeights, kAlways, flip_a_byte);
  EXPECT_TRUE(refused({kWeights, "checksum"}));
  EXPECT_TRUE(weights_in(repository_ + "/snapshots/" + hub_.commit()).empty());
  hub_.tamper(kWeights, 1, flip_a_byte);
  EXPECT_TRUE(downloaded_weights() == weights());
}

TEST_F(Hub, TheTokenStaysWithTheEndpoint) {
  const MockHub storage(model_with({{kWeights, weights()}}));
  hub_.tamper(kWeights, kAlways, [&](const Request& request, Response& response) {
    response = {.status = 302,
                .headers = "Location: " + storage.endpoint() + request.target + "\r\n",
                .body = "Moved"};
  });
  leave_partial_blob(weights().substr(0, 1000));
  settings_.token_file = cache_ / "token";
  write_file(settings_.token_file, "secret\n");

  EXPECT_TRUE(downloaded_weights() == weights());
  for (const Request& request : hub_.requests()) EXPECT_EQ(request.authorization, "Bearer secret");
  ASSERT_EQ(storage.requests().size(), 1U);
  EXPECT_EQ(storage.requests()[0].authorization, "");
  EXPECT_EQ(storage.requests()[0].range_start, 1000U);
}

TEST_F(Hub, ExplainsRefusals) {
  EXPECT_TRUE(fails_with([&] { resolve_model("owner/other", settings_, {}); }, {"owner/other", "404"}));
  hub_.tamper("", kAlways, status(401));
  EXPECT_TRUE(refused({"owner/model", "401", "set HF_TOKEN"}));
  settings_.token = "expired";
  EXPECT_TRUE(refused({"rejects the token"}));
  EXPECT_EQ(hub_.requests().size(), 3U);
  EXPECT_TRUE(fs::is_empty(cache_.path()));
  hub_.tamper("/resolve/", kAlways, status(403));
  EXPECT_TRUE(refused({"403", "accept its terms"}));
}

TEST_F(Hub, ExplainsAnEndpointThatIsNoHub) {
  hub_.tamper("", 1, [](const Request&, Response& response) { response.body = "{\"sha\": \"../..\"}"; });
  EXPECT_TRUE(refused({"HF_ENDPOINT"}));
  settings_.endpoint = MockHub({}).endpoint();
  EXPECT_TRUE(refused({"cannot download owner/model", "cannot reach", settings_.endpoint}));
}

TEST_F(Hub, ExplainsAFullDisk) {
  hub_.tamper("/tree/", kAlways, [](const Request&, Response& response) {
    Json page = Json::parse(response.body);
    for (Json& entry : page.as_array()) {
      if (Json* stored = entry.find("lfs")) stored->set("size", int64_t{1} << 60);
    }
    response.body = page.dump();
  });
  EXPECT_TRUE(refused({"MB free", "HF_HOME"}));
  EXPECT_TRUE(hub_.requests(kWeights).empty());

  hub_.tamper("", 0, {});
  fs::create_symlink("/dev/full", partial_blob());
  EXPECT_TRUE(refused({kWeights, "No space left", "HF_HOME"}));
}

TEST_F(Hub, ConcurrentCallersShareOneDownload) {
  auto other = std::async(std::launch::async, [&] { return downloaded_weights(); });
  EXPECT_TRUE(downloaded_weights() == weights());
  EXPECT_TRUE(other.get() == weights());
  EXPECT_EQ(hub_.requests(kWeights).size(), 1U);
}

HubSettings settings_under(std::map<std::string, std::string> variables) {
  variables.emplace("HOME", "/home/me");
  return HubSettings::from_environment(
      [&](const char* name) { return variables.contains(name) ? variables[name].c_str() : nullptr; });
}

TEST(HubSettings, FindsTheCacheAsPythonDoes) {
  EXPECT_EQ(settings_under({{"HF_HOME", ""}}).cache, "/home/me/.cache/huggingface/hub");
  EXPECT_EQ(settings_under({{"XDG_CACHE_HOME", "/x"}}).cache, "/x/huggingface/hub");
  EXPECT_EQ(settings_under({{"XDG_CACHE_HOME", "/x"}, {"HF_HOME", "~/hf"}}).cache, "/home/me/hf/hub");
  const HubSettings settings = settings_under({{"HF_HOME", "/hf"}, {"HF_HUB_CACHE", "/models"}});
  EXPECT_EQ(settings.cache, "/models");
  EXPECT_EQ(settings.token_file, "/hf/token");
}

TEST(HubSettings, ReadsTheOtherVariables) {
  const HubSettings settings = settings_under({{"HF_ENDPOINT", "http://localhost/hub/"},
                                               {"HF_TOKEN", "secret"},
                                               {"HF_HUB_OFFLINE", "True"},
                                               {"HF_HUB_DOWNLOAD_TIMEOUT", "7"},
                                               {"SSL_CERT_FILE", "/ca.pem"}});
  EXPECT_EQ(settings.endpoint, "http://localhost/hub");
  EXPECT_EQ(settings.token, "secret");
  EXPECT_TRUE(settings.offline);
  EXPECT_EQ(settings.stall_seconds, 7);
  EXPECT_EQ(settings.ca_file, "/ca.pem");
  EXPECT_FALSE(settings_under({{"HF_HUB_OFFLINE", "0"}}).offline);
  EXPECT_TRUE(fails_with([] { settings_under({{"HF_HUB_DOWNLOAD_TIMEOUT", "soon"}}); }, {"TIMEOUT", "soon"}));
}

}  // namespace
}  // namespace treadle
