#include "support/goldens.h"

#include <filesystem>
#include <sstream>

#include "backend/devices.h"
#include "backend/inspect.h"
#include "core/philox.h"
#include "engine/kv_cache.h"
#include "models/drafters/drafter_source.h"

namespace treadle {
namespace {

constexpr const char* kGoldens = "tests/goldens";

std::unique_ptr<Checkpoint> open_with(const std::string& folder, std::optional<Quantisation> quantisation,
                                      const std::vector<std::string>& adapters) {
  auto checkpoint = open_checkpoint(folder);
  for (const std::string& adapter : adapters)
    checkpoint->adapters().emplace_back(adapter, checkpoint->config());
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
                     const CacheSettings& cache, const std::vector<std::string>& adapters)
    : checkpoint(open_with(folder, quantisation, adapters)),
      loaded(checkpoint->config(), *checkpoint, backend, cache) {}

std::vector<GoldenDrafter> golden_drafters() {
  std::vector<GoldenDrafter> drafters;
  for (const auto& entry : std::filesystem::directory_iterator("tests/drafters")) {
    const std::string name = entry.path().filename();
    drafters.push_back({entry.path(), golden_folder(name.substr(0, name.find('-')))});
  }
  std::ranges::sort(drafters, {}, &GoldenDrafter::folder);
  return drafters;
}

void attach_drafter(TestModel& model, Backend& backend, const std::string& folder,
                    std::optional<Quantisation> quantisation) {
  const DrafterSource drafter = DrafterSource::open(folder, model.checkpoint->config(), true).value();
  if (quantisation) drafter.checkpoint()->quantise(*quantisation);
  drafter.attach(model.loaded, model.checkpoint->config(), backend);
}

void write_random_adapter(const std::string& folder, const std::string& target, int rank, int period) {
  const auto backend = open_backend("reference", {.threads = 1});
  const TestModel model(*backend, folder);
  std::vector<SafetensorsWriter::Entry> entries;
  int index = 0;
  for (const auto& [module, shape] : model.checkpoint->used_matrices()) {
    if (index++ % period != 0) continue;
    const auto [rows, cols, experts] = static_cast<const MatrixShape&>(shape);
    const bool is_table = module.find("embed_tokens") != std::string::npos || module.ends_with(".wte") ||
                          module.ends_with(".wpe");
    entries.push_back({module + ".lora_a", "F32",
                       experts > 0 ? Shape{experts, rank, cols} : Shape{is_table ? rows : cols, rank}});
    entries.push_back({module + ".lora_b", "F32",
                       experts > 0 ? Shape{experts, rows, rank} : Shape{rank, is_table ? cols : rows}});
  }
  const SafetensorsWriter writer(target + "/adapters.safetensors", entries);
  for (const SafetensorsWriter::Entry& entry : entries) {
    std::vector<float> values(entry.bytes() / sizeof(float));
    for (float& value : values) value = static_cast<float>(philox_uniform(rank, index++, 0) - 0.5) / 4;
    writer.write(entry.name, 0, values.data(), entry.bytes());
  }
  write_file(target + "/adapter_config.json", Json::object({{"rank", rank}, {"alpha", rank}}).dump());
}

std::vector<int32_t> read_integers(const StoredTensor& tensor) {
  std::vector<int32_t> values(tensor.bytes / sizeof(int32_t));
  tensor.read(0, values.data(), tensor.bytes);
  return values;
}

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
