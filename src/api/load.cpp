#include <algorithm>
#include <future>

#include "api/cache_options.h"
#include "api/denoising.h"
#include "api/drafting.h"
#include "api/model_state.h"
#include "api/speech/clips.h"
#include "api/speech/load_codec.h"
#include "backend/devices.h"
#include "backend/planning_backend.h"
#include "checkpoint/generation_config.h"
#include "checkpoint/hub.h"
#include "checkpoint/module_name.h"
#include "checkpoint/processor_config.h"
#include "core/error.h"
#include "core/log.h"
#include "core/system.h"
#include "engine/diffusion/diffusion_decoding.h"
#include "models/shapes.h"

namespace treadle {
namespace {

// What the process and its neighbours need besides, as a share of the memory that is free.
constexpr double kHeadroom = 0.08;
// With a rolling window only the precision of a float32 position bounds the length.
constexpr int kRollingContext = 1 << 24;

void check_options(const LoadOptions& options) {
  for (const auto& [name, value, most] : {std::tuple{"the context size", options.context_size, 1 << 28},
                                          {"the prefill step size", options.prefill_step_size, 1 << 20},
                                          {"the number of sequences", options.max_sequences, 1 << 16},
                                          {"--quantized-kv-start", options.quantized_kv_start, 1 << 28},
                                          {"--max-kv-size", options.rolling_kv_size, 1 << 28}}) {
    if (value < 0 || value > most) fail("{} must be from 1 to {}, but is {}", name, most, value);
  }
}

std::optional<Quantisation> quantisation_of(const LoadOptions& options) {
  if (options.quantize_bits == 0 && options.quantize_mode.empty()) return std::nullopt;
  return Quantisation::of(options.quantize_mode, options.quantize_bits, options.quantize_group_size);
}

/// A model's config and weights, before anything is loaded.
struct Source {
  std::string folder;
  Config config;
  std::unique_ptr<WeightStore> store;
  Checkpoint* checkpoint = nullptr;  // The store, unless the weights are random.
};

Source open_source(const ModelSource& source, const LoadOptions& options) {
  const std::optional<Quantisation> quantisation = quantisation_of(options);
  if (source.random) {
    const Config config = config_of_shape(source.name);
    return {"", config, std::make_unique<RandomWeights>(quantisation, quantisation_rules(config))};
  }

  const std::string folder = resolve_model(source.name, [&](const DownloadProgress& progress) {
    if (options.on_download) options.on_download(progress.file, progress.done, progress.total);
  });
  std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(folder);
  if (quantisation) checkpoint->quantise(*quantisation);
  Checkpoint* same = checkpoint.get();
  return {folder, same->config(), std::move(checkpoint), same};
}

void open_adapters(Model::State& state, const Source& source, const LoadOptions& options) {
  for (const auto& [name, folder] : options.adapters) {
    if (name.empty()) fail("the adapter in {} needs a name", folder);
    if (std::ranges::count(state.info.adapters, name) > 0) fail("two adapters are named '{}'", name);
    state.info.adapters.push_back(name);
    state.adapter_fingerprints.push_back(
        source.store->adapters().emplace_back(folder, source.config).fingerprint());
  }
  if (std::optional<Adapter> adapter = open_draft_adapter(source.folder, source.config)) {
    state.draft_adapter = static_cast<int>(options.adapters.size());
    source.store->adapters().push_back(std::move(*adapter));
  }
}

bool tensors_depend_on_depth(const Config& config) {
  return config.count("hidden_size_per_layer_input", 0) > 0 || config.count("num_kv_shared_layers", 0) > 0;
}

/// At least `layers`, and enough to have one of each kind.
int layers_to_keep(const Config& config, int layers) {
  const Json::Array kinds = config.list("layer_types");
  for (const Json& kind : kinds)
    layers = std::max(layers, static_cast<int>(std::ranges::find(kinds, kind) - kinds.begin()) + 1);
  for (const char* key : {"full_attention_interval", "sliding_window_pattern", "layer_group_size"})
    layers = std::max(layers, config.count(key, 0));
  for (const char* key : {"first_k_dense_replace", "num_dense_layers"})
    layers = std::max(layers, config.count(key, 0) + 1);
  return layers;
}

/// The config as this run needs it.
Config adjusted(const Config& config, const ModelSource& source, const LoadOptions& options) {
  Json json = config.json();
  if (options.context_size > 0) json.set("treadle_context_size", options.context_size);
  if (source.max_layers > 0 && tensors_depend_on_depth(config)) {
    json.set("treadle_one_layer_of_each_kind", true);
  } else if (source.max_layers > 0) {
    for (const char* key : {"num_hidden_layers", "n_layer"}) {
      if (config.has(key))
        json.set(key, std::min(layers_to_keep(config, source.max_layers), config.size(key)));
    }
  }
  return {std::move(json), config.path()};
}

/// Those that text depends on.
std::vector<std::string> files_of(const Checkpoint& checkpoint) {
  std::set<std::string> paths = {checkpoint.config().path()};
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    if (!is_tower(name)) paths.insert(tensor.file->path());
  }
  return {paths.begin(), paths.end()};
}

/// A text that changes with whatever else the cache of an image or a sound depends on: the preprocessing, and
/// shards that hold nothing but encoders.
std::string media_identity(const Source& source, const std::vector<std::string>& text_files) {
  std::set<std::string> paths;
  for (const auto& [name, tensor] : source.checkpoint->tensors()) paths.insert(tensor.file->path());
  for (const std::string& path : text_files) paths.erase(path);
  return ProcessorConfig::text_of(source.config) +
         (paths.empty() ? "" : hash_files({paths.begin(), paths.end()}));
}

/// The planned weights that only images and sounds need.
size_t media_bytes(const LoadedNetwork& plan) {
  size_t bytes = plan.parameters.axis_bytes + plan.encoders.parameters.stored_bytes;
  for (const Buffer& vector : plan.encoders.parameters.vectors) bytes += vector.bytes();
  return bytes;
}

int choose_context(const NetworkShape& shape, const LoadOptions& options) {
  const int wanted = options.context_size;
  if (options.rolling_kv_size > 0 && shape.context_is_hard) {
    fail("--max-kv-size cannot roll this model's window, as it has only {} learned positions", shape.context);
  }
  if (options.rolling_kv_size > 0) return wanted > 0 ? wanted : kRollingContext;
  if (wanted > shape.context && shape.context_is_hard) {
    fail("the context size is {}, but this model has only {} positions", wanted, shape.context);
  }
  if (wanted > shape.context)
    warn("the context size of {} is beyond the {} that this model was trained for", wanted, shape.context);
  return wanted > 0 ? wanted : shape.context;
}

/// Chooses the step size and the batch size, smaller than usual if their scratch would crowd out the cache.
void plan_steps(Model::State& state, const LoadedNetwork& plan, const LoadOptions& options, size_t room) {
  const bool on_device = state.backend->runs_ahead();
  SchedulerLimits& limits = state.settings.scheduler;
  for (int shrink = 1; shrink <= 32; shrink *= 2) {
    limits.step_rows =
        options.prefill_step_size > 0 ? options.prefill_step_size : (on_device ? 2048 : 512) / shrink;
    limits.sequences = options.max_sequences > 0 ? options.max_sequences : (on_device ? 256 : 64) / shrink;
    // A CPU loses little speed to short steps, and streams would notice long ones.
    limits.shared_step_rows =
        on_device || options.prefill_step_size > 0 ? limits.step_rows : std::min(limits.step_rows, 128);
    const int64_t most_rows = std::max(
        {limits.step_rows, limits.sequences + limits.step_rows / 2, denoising_rows(*plan.network, limits)});
    const auto rows =
        static_cast<int>(std::min(most_rows, int64_t{state.info.context_size} * limits.sequences));
    // The kernels' own scratch is about as large again.
    state.info.scratch_bytes = 2 * scratch_bytes(*state.backend, plan, rows, limits.sequences);
    state.info.scratch_bytes += 2 * encoder_scratch_bytes(*state.backend, plan.encoders, limits);
    state.info.scratch_bytes += denoising_bytes(*plan.network, limits);
    if (state.info.scratch_bytes <= room / 3) break;
  }
  state.settings.run_ahead = on_device;
}

/// Builds the model without its weights, which checks every tensor and shows what it will take.
void plan_model(Model::State& state, const Source& source, Drafting& drafting, const LoadOptions& options) {
  PlanningBackend planner(*state.backend);
  LoadedNetwork plan(source.config, *source.store, planner, state.cache_settings);
  load_codec(plan, planner, source.folder, source.config);
  const NetworkShape shape = plan.network->shape();
  ModelInfo& info = state.info;
  info.folder = source.folder;
  info.family = family_name(source.config);
  info.device = state.backend->name();
  info.device_description = state.backend->description();
  info.layers = shape.layers;
  info.width = shape.width;
  info.vocabulary = shape.vocabulary;
  info.trained_context = shape.context;
  info.context_size = choose_context(shape, options);
  info.parameters = plan.parameters.count + plan.encoders.parameters.count;
  info.takes_images = plan.encoders.images != nullptr;
  info.takes_audio = plan.encoders.audio != nullptr;
  info.generation_modes = generation_modes(*plan.network);
  info.step_bytes = plan.parameters.step_bytes;
  info.expert_bytes = plan.parameters.expert_bytes;
  info.expert_share = plan.parameters.expert_share;
  state.text_weight_bytes = planner.allocated_bytes() - media_bytes(plan);
  drafting.plan(plan, planner, info);
  state.settings.drafts = info.draft_kind.empty() ? DraftSettings{} : drafting.settings();
  info.weight_bytes = planner.allocated_bytes();
  info.cache_bytes_per_token = plan.cache.bytes_per_token();

  MemoryLimits& memory = state.settings.memory;
  const auto available =
      static_cast<size_t>(static_cast<double>(state.backend->free_bytes()) * (1 - kHeadroom));
  memory.total =
      options.memory_limit > 0 ? options.memory_limit : available + state.backend->allocated_bytes();
  const size_t room = memory.total - std::min(memory.total, info.weight_bytes);
  plan_steps(state, plan, options, room);
  describe_speech(plan, info);
  memory.fixed = info.weight_bytes + info.scratch_bytes;
  // Host memory is shared with everything else that the user runs, so old prefixes get only part of it.
  const bool owns_memory = options.memory_limit > 0 || state.backend->runs_ahead();
  memory.cached = options.cache_limit.value_or(owns_memory ? kNoLimit : room / 2);
  state.least_cache_bytes = plan.cache.bytes_for(2 * kPageTokens, kPageTokens);
  info.context_bytes = plan.cache.bytes_for(info.context_size, state.settings.scheduler.step_rows);
}

void check_fits(const Model::State& state, const LoadOptions& options) {
  const size_t needed = state.settings.memory.fixed + state.least_cache_bytes;
  const size_t free = state.backend->free_bytes();
  const bool over_limit = options.memory_limit > 0 && options.memory_limit < free;
  const size_t allowed = std::min(state.settings.memory.total, free);
  if (needed <= allowed) return;
  fail(ErrorKind::out_of_memory,
       "{} needs at least {} of {} memory ({} of weights), but {} {}; {}quantise it with -q, or use a "
       "smaller model",
       state.info.name, format_bytes(needed), state.info.device, format_bytes(state.info.weight_bytes),
       over_limit ? "the memory limit is" : "only",
       format_bytes(allowed) + (over_limit ? "" : " is available"),
       over_limit ? "raise --memory-limit, " : "");
}

void report_oddities(const Checkpoint& checkpoint, const LoadOptions& options) {
  checkpoint.report_unused();
  if (const auto quantisation = quantisation_of(options)) checkpoint.report_unquantised(*quantisation);
}

void adopt_text(Model::State& state, TextCodec codec) {
  const GenerationConfig defaults = GenerationConfig::read(state.info.folder);
  const Tokenizer& tokenizer = codec.tokenizer();
  ModelInfo& info = state.info;
  info.sampling = {.temperature = defaults.temperature,
                   .top_k = defaults.top_k,
                   .top_p = defaults.top_p,
                   .min_p = defaults.min_p,
                   .repetition_penalty = defaults.repetition_penalty};
  std::set<int32_t> ends(defaults.end_tokens.begin(), defaults.end_tokens.end());
  for (const int32_t token : codec.end_tokens()) ends.insert(token);
  info.end_tokens.assign(ends.begin(), ends.lower_bound(info.vocabulary));
  info.bos_token = tokenizer.bos_id().value_or(-1);
  info.eos_token = tokenizer.eos_id().value_or(-1);
  info.pad_token = tokenizer.pad_id().value_or(-1);
  info.has_chat_template = codec.has_template();
  info.chat_template = codec.template_source();
  if (const ToolFormat* format = codec.tool_format()) info.tool_format = format->name;

  state.xtc_exempt = info.end_tokens;
  for (int32_t token = 0; token < std::min(tokenizer.size(), info.vocabulary); ++token) {
    if (tokenizer.bytes_of(token) == "\n") state.xtc_exempt.push_back(token);
  }
  state.text.emplace(std::move(codec));
}

std::unique_ptr<Model::State> prepare(const ModelSource& which, const LoadOptions& options,
                                      bool load_weights) {
  check_options(options);
  check_draft_options(options);
  auto state = std::make_unique<Model::State>();
  state->info.name = which.name;
  state->routing = which.routing;
  state->cache_settings = cache_settings_of(options);
  state->backend =
      which.device ? which.device()
                   : open_backend(options.device, {options.threads, options.kernels, options.deterministic});
  Source source = open_source(which, options);
  open_adapters(*state, source, options);
  source.config = adjusted(source.config, which, options);
  Drafting drafting(options, {source.folder, source.config, state->cache_settings, quantisation_of(options)});
  plan_model(*state, source, drafting, options);
  if (which.max_layers == 0) std::ranges::for_each(source.store->adapters(), &Adapter::check_all_used);
  if (load_weights) check_fits(*state, options);

  std::future<TextCodec> codec;
  if (source.checkpoint != nullptr) {
    if (which.max_layers == 0) report_oddities(*source.checkpoint, options);
    state->files = files_of(*source.checkpoint);
    if (const Checkpoint* drafter = drafting.page_writer()) state->drafter_files = files_of(*drafter);
    codec = std::async(std::launch::async, [&] { return TextCodec(source.folder, options); });
  }
  if (load_weights) {
    state->network =
        std::make_unique<LoadedNetwork>(source.config, *source.store, *state->backend, state->cache_settings);
    drafting.attach(*state->network, *state->backend);
    load_codec(*state->network, *state->backend, source.folder, source.config);
    state->settings.memory.fixed = state->backend->allocated_bytes() + state->info.scratch_bytes;
    state->worker = std::make_unique<Worker>(*state->backend, *state->network, state->settings);
    if (state->network->codec)
      state->clips = std::make_shared<ClipEncoder>(*state->worker, *state->backend, *state->network->codec);
    if (!options.cache_dir.empty()) {
      state->worker->call([&](Engine& engine) {
        engine.cache().open_disk({options.cache_dir, disk_limit_of(options), state->cache_identity()});
      });
    }
  }
  if (codec.valid()) adopt_text(*state, codec.get());
  if (state->text && state->network) {
    state->media.emplace(*state->text, state->network->encoders, options.media_limits, which.name,
                         media_identity(source, state->files));
  }
  return state;
}

}  // namespace

Model load_model(const ModelSource& source, const LoadOptions& options) {
  return Model(prepare(source, options, true));
}

Model Model::load(const std::string& name, const LoadOptions& options) {
  return load_model({name}, options);
}

ModelInfo Model::inspect(const std::string& name, const LoadOptions& options) {
  return prepare({name}, options, false)->info;
}

}  // namespace treadle
