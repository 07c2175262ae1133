#include "engine/delivery.h"

#include "backend/inspect.h"
#include "core/error.h"

namespace treadle {

void check_finite(const Sample& sample) {
  if (sample.broken)
    fail(ErrorKind::internal, "the model's logits are not finite numbers; its weights may be damaged");
}

void Delivery::guarded(const SharedSequence& sequence, FunctionRef<void()> call) {
  if (sequence->ended) return;
  try {
    call();
  } catch (...) {
    end(sequence, JobEnd::failed, current_error());
  }
}

void Delivery::deliver(const SharedSequence& sequence, const Sample& sample, int32_t key) {
  guarded(sequence, [&] {
    check_finite(sample);
    sequence->tokens.push_back(sample.chosen.token);
    sequence->keys.push_back(key);
    sequence->suspect = false;
    ++counts_.generated_tokens;
    if (!sequence->job.listener->on_token(sample)) return end(sequence, JobEnd::stopped);
    if (sequence->drawn_out()) end(sequence, JobEnd::length);
  });
}

void Delivery::show_logits(const SharedSequence& sequence, int length, const Tensor& row) {
  if (!sequence->job.wants_logits || sequence->ended) return;
  std::vector<float> logits = download_floats(backend_, row);
  guarded(sequence,
          [&] { sequence->job.listener->on_logits(std::span(sequence->tokens).first(length), logits); });
  backend_.upload(row.data, logits.data(), logits.size() * sizeof(float));
}

void Delivery::end(const SharedSequence& sequence, JobEnd how, std::optional<Error> error) {
  if (std::exchange(sequence->ended, true)) return;
  if (error && (error->kind() == ErrorKind::unavailable || error->kind() == ErrorKind::internal))
    ++counts_.failures;
  endings_.push_back({sequence, how, std::move(error)});
}

void Delivery::release_ended(bool sound) {
  while (!endings_.empty()) {
    const auto [sequence, how, error] = std::move(endings_.front());
    endings_.pop_front();
    scheduler_.remove(sequence, sound && how != JobEnd::failed);
    sequence->job.listener->on_end(how, error ? &*error : nullptr);
  }
}

}  // namespace treadle
