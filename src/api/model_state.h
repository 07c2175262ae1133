#pragma once

#include "api/media_codec.h"
#include "api/output_formats.h"
#include "api/text_codec.h"
#include "api/worker.h"
#include "treadle/model.h"

namespace treadle {

class ClipEncoder;

/// Members are in order of dependence, so the worker stops first and the back end goes last.
struct Model::State {
  ModelInfo info;
  std::optional<TextCodec> text;  ///< Absent for random weights, which take token ids only.
  std::vector<int32_t> xtc_exempt;
  mutable OutputFormats formats;
  std::vector<std::string> files;          ///< Those that decide what the model computes for text,
  size_t text_weight_bytes = 0;            ///< and the part of the weights that does.
  std::vector<std::string> drafter_files;  ///< Of a drafter whose keys and values lie in its pages.
  std::optional<CacheIdentity> identity;
  std::shared_ptr<RoutingLog> routing;
  CacheSettings cache_settings;
  size_t least_cache_bytes = 0;                   ///< With less room than this, loading is pointless.
  std::vector<std::string> adapter_fingerprints;  ///< Cached prefixes may outlive an adapter's name.
  int draft_adapter = -1;                         ///< It comes after those that requests can name.
  size_t locked_memory_limit = 0;                 ///< Only on the engine's thread.
  EngineSettings settings;
  std::unique_ptr<Backend> backend;
  std::unique_ptr<LoadedNetwork> network;
  std::optional<MediaCodec> media;     ///< Present whenever the text and the network are.
  std::shared_ptr<ClipEncoder> clips;  ///< Of a speech model.
  std::unique_ptr<Worker> worker;

  const TextCodec& codec() const;
  const MediaCodec& media_codec() const;
  /// Only on the engine's thread. The first call reads all of the files.
  const CacheIdentity& cache_identity();
  /// The context size, or less if one sequence of that length would not fit the memory with
  /// `overhang` further rows.
  int longest_sequence(int overhang = 0) const;
};

/// Which weights to load. All but the name serve benchmarks and tests.
struct ModelSource {
  std::string name;
  bool random = false;                  ///< The name is of a known shape, to be filled with random weights.
  int max_layers = 0;                   ///< If set, only so many layers run, or one of each kind.
  std::shared_ptr<RoutingLog> routing;  ///< For the requests that watch their logits.
  std::function<std::unique_ptr<Backend>()> device;  ///< If set, it stands in for that of the options.
};

/// The prompt if it is a conversation with images or sounds; else null.
inline const Chat* chat_with_media(const Prompt& prompt) {
  const auto* chat = std::get_if<Chat>(&prompt);
  return chat != nullptr && !chat->media.empty() ? chat : nullptr;
}

/// -1 for the base model.
int adapter_of(const Request& request, const ModelInfo& info);

uint64_t fresh_seed();

/// Every byte counts, since a fine-tune may differ anywhere. Names and times do not, so folders may move.
std::string hash_files(const std::vector<std::string>& paths);

/// Requests share cached prefixes only if this is equal.
std::string cache_key_of(const Request& request, const Model::State& model);

/// The adapter of a model that was loaded to be measured with one; else empty.
inline std::string sole_adapter(const ModelInfo& info) {
  return info.adapters.size() == 1 ? info.adapters[0] : "";
}

inline Model::State& state_of(Model& model) {
  return *model.state_;
}

Model load_model(const ModelSource& source, const LoadOptions& options);

}  // namespace treadle
