#include "support/goldens.h"

#include <filesystem>
#include <sstream>

#include "backend/inspect.h"
#include "engine/kv_cache.h"

namespace treadle {
namespace {

constexpr const char* kGoldens = "tests/goldens";

std::vector<int32_t> read_integers(const StoredTensor& tensor) {
  std::vector<int32_t> values(tensor.bytes / sizeof(int32_t));
  tensor.read(0, values.data(), tensor.bytes);
  return values;
}

std::unique_ptr<Checkpoint> open_quantised(const std::string& folder,
                                           std::optional<Quantisation> quantisation) {
  auto checkpoint = open_checkpoint(folder);
  if (quantisation) checkpoint->quantise(*quantisation);
  return checkpoint;
}

}  // namespace

std::vector<std::string> committed_golden_folders() {
  std::vector<std::string> folders;
  for (const auto& entry : std::filesystem::directory_iterator(kGoldens)) folders.push_back(entry.path());
  std::ranges::sort(folders);
  return folders;
}

std::vector<std::string> golden_folders() {
  std::vector<std::string> folders = committed_golden_folders();
  const char* extra = std::getenv("TREADLE_EXTRA_GOLDEN");
  std::istringstream list(extra == nullptr ? "" : extra);
  for (std::string folder; std::getline(list, folder, ':');) folders.push_back(folder);
  return folders;
}

std::string golden_folder(std::string_view name) {
  return std::filesystem::path(kGoldens) / name;
}

TestModel::TestModel(Backend& backend, const std::string& folder, std::optional<Quantisation> quantisation,
                     const CacheSettings& cache)
    : checkpoint(open_quantised(folder, quantisation)),
      loaded(checkpoint->config(), *checkpoint, backend, cache) {}

Golden::Golden(const std::string& folder) {
  const TensorMap tensors = read_safetensors(folder + "/golden.safetensors");
  tokens = read_integers(tensors.at("tokens"));
  rows = read_integers(tensors.at("rows"));
  logits = tensors.at("logits").read_floats();
}

std::vector<float> Golden::kept(const std::vector<float>& all) const {
  const auto width = static_cast<ptrdiff_t>(all.size() / tokens.size());
  std::vector<float> picked;
  for (const int32_t row : rows)
    picked.insert(picked.end(), all.begin() + row * width, all.begin() + (row + 1) * width);
  return picked;
}

std::vector<float> teacher_forced_logits(Backend& backend, const LoadedNetwork& model,
                                         std::span<const int32_t> tokens, const std::vector<int>& step_sizes,
                                         RoutingLog* routing, int adapter) {
  KvCache cache(backend, model.cache, {});
  SequenceCache sequence;
  Runner runner(backend, model);
  std::vector<float> all;
  for (size_t step = 0; sequence.length() < std::ssize(tokens); ++step) {
    const auto rest = tokens.subspan(sequence.length());
    const int rows = std::min(step_sizes[step % step_sizes.size()], static_cast<int>(rest.size()));
    EXPECT_TRUE(cache.reserve(sequence, rows));
    const SpanInput span{.tokens = {rest.begin(), rest.begin() + rows},
                         .past = sequence.length(),
                         .pages = sequence.page_tables(),
                         .outputs = rows,
                         .state = sequence.state(),
                         .adapter = adapter,
                         .routing = routing};
    const std::vector<float> logits = download_floats(backend, runner.forward({&span, 1}));
    all.insert(all.end(), logits.begin(), logits.end());
    cache.commit(sequence, rows);
  }
  return all;
}

}  // namespace treadle
