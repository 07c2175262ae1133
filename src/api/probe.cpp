#include "api/probe.h"

#include <algorithm>
#include <cmath>

#include "backend/inspect.h"
#include "backend/speech_ops.h"
#include "engine/delivery.h"
#include "models/speech/speech_network.h"

namespace treadle {

Probe::Probe(Backend& backend, const LoadedNetwork& model) : backend_(backend), runner_(backend, model) {
  std::vector<std::vector<void*>> pages;
  for (const CacheGroup& group : model.cache.groups())
    pages.push_back({cache_.emplace_back(backend.allocate(group.bytes_of_page(0))).data()});
  cache_.push_back(backend.allocate(std::max<size_t>(model.cache.state_bytes(), 1)));
  for (const Buffer& buffer : cache_)
    backend.upload(buffer.data(), std::vector<std::byte>(buffer.bytes()).data(), buffer.bytes());

  SpanInput span{.tokens = {0, model.network->shape().vocabulary / 2, 0},
                 .pages = pages,
                 .outputs = 1,
                 .state = cache_.back().data()};
  if (as_speech(*model.network) != nullptr) {
    // Its rows are records, and it draws within the pass.
    const std::vector<SpeechRecord> records(span.tokens.size());
    const std::span bytes = std::as_bytes(std::span(records));
    span.records.assign(bytes.begin(), bytes.end());
    span.outputs = 0;
  }
  logits_ = runner_.forward({&span, 1});
}

void Probe::check() const {
  std::byte any{};
  if (!logits_) return backend_.download(&any, cache_.back().data(), sizeof any);
  const auto is_broken = [](float logit) { return !(logit < INFINITY); };
  check_finite({.broken = std::ranges::any_of(download_floats(backend_, logits_), is_broken)});
}

}  // namespace treadle
