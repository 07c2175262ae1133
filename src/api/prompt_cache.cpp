#include <xxhash.h>

#include <algorithm>

#include "api/denoising.h"
#include "api/probe.h"
#include "core/arithmetic.h"
#include "core/error.h"
#include "core/system.h"
#include "core/thread_pool.h"
#include "engine/diffusion/block_keys.h"

namespace treadle {
namespace {

constexpr uint64_t kHashedPiece = 1 << 20;
// The first release whose pages still serve. Raise it if they change in a way that the probe cannot show, as
// at late positions only.
constexpr std::string_view kOldestPages = "0.1.0";

std::string hash_of(std::span<const std::byte> bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

/// Hashes the cache of a few fixed tokens. That changes with any kernel's arithmetic or page layout, so no
/// version number has to be remembered when one does.
std::string hash_probe(Backend& backend, const LoadedNetwork& network) {
  const Probe probe(backend, network);
  std::string hashes;
  for (const Buffer& buffer : probe.cache()) {
    std::vector<std::byte> bytes(buffer.bytes());
    backend.download(bytes.data(), buffer.data(), bytes.size());
    hashes += hash_of(bytes);
  }
  return hashes;
}

/// What stands for the prompt in the prefix cache.
std::vector<int32_t> keys_of(const Request& request, const Model::State& model) {
  const Chat* chat = chat_with_media(request.prompt);
  if (chat == nullptr) return model.codec().encode(request.prompt, request.add_special_tokens);
  Job job;
  model.media_codec().lay_out(*chat, false, job);
  return std::move(job.keys);
}

}  // namespace

std::string hash_files(const std::vector<std::string>& paths) {
  ThreadPool pool(usable_cores());
  std::vector<std::vector<std::byte>> buffers(pool.size());
  std::vector<XXH128_hash_t> hashes;
  for (const std::string& path : paths) {
    const File file = File::open(path);
    const uint64_t size = file.size();
    const size_t first = hashes.size();
    hashes.resize(first + divide_up(size, kHashedPiece));
    pool.run(static_cast<int>(hashes.size() - first), [&](int piece, int thread) {
      std::vector<std::byte>& buffer = buffers[thread];
      buffer.resize(std::min(kHashedPiece, size - piece * kHashedPiece));
      file.read_at(piece * kHashedPiece, buffer.data(), buffer.size());
      hashes[first + piece] = XXH3_128bits(buffer.data(), buffer.size());
    });
  }
  return hash_of(std::as_bytes(std::span(hashes)));
}

const CacheIdentity& Model::State::cache_identity() {
  if (identity) return *identity;
  const std::string weights = hash_files(files);
  std::string rest = fmt::format("{} {} {} {} {}", kOldestPages, weights, text_weight_bytes, backend->name(),
                                 hash_probe(*backend, *network));
  for (const CacheGroup& group : network->cache.groups()) {
    rest += fmt::format(" {} {} {} {}", group.window, group.pinned, group.plain_pages, group.page_bytes);
  }
  const KvFormat& format = cache_settings.format;
  rest += fmt::format(" {} {} {} {}", static_cast<int>(format.scheme), format.key_bits, format.value_bits,
                      format.group_size);
  if (network->drafter) rest += fmt::format(" {} {}", hash_files(drafter_files), info.draft_weight_bytes);
  return identity.emplace(CacheIdentity{weights, hash_of(std::as_bytes(std::span(rest)))});
}

void Model::save_prompt_cache(const std::string& path, Request request, const std::string& note) {
  CacheFileHeader header{
      .key = cache_key_of(request, *state_), .note = note, .tokens = keys_of(request, *state_)};
  check_diffusion(request.sampling.diffusion);
  if (const auto plan = plan_denoising(request, *state_);
      plan && plan->method == DenoisingPlan::Method::aligned) {
    header.key += block_key_suffix(plan->block_length);
    header.tokens = block_keys(header.tokens, plan->block_length);
    if (header.tokens.empty())
      fail("the prompt is shorter than a block of {} tokens, so none of it can be saved", plan->block_length);
  }
  File::create(StagedPath::file(path).path());  // A path that cannot be written should fail before the work.
  request.prefill_only = true;
  request.use_cache = true;
  state_->worker->call([](Engine& engine) { engine.cache().scrub_new_pages(); });
  generate(std::move(request));
  state_->worker->call([&](Engine& engine) {
    header.identity = state_->cache_identity();
    engine.cache().save(path, std::move(header));
  });
}

bool Model::load_prompt_cache(const std::string& path) {
  const CacheFileHeader header = read_cache_header(path);
  bool usable = false;
  state_->worker->call([&](Engine& engine) {
    const CacheIdentity& identity = state_->cache_identity();
    if (header.identity.weights != identity.weights)
      fail("{} was made with another model than {}; make it again", path, info().name);
    usable = header.identity.pages == identity.pages;
    if (usable) engine.cache().load(path, header);
  });
  return usable;
}

std::string Model::prompt_cache_note(const std::string& path) {
  return read_cache_header(path).note;
}

}  // namespace treadle
