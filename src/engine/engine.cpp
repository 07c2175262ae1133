#include "engine/engine.h"

#include <algorithm>

#include "backend/inspect.h"
#include "core/error.h"
#include "core/system.h"

namespace treadle {
namespace {

/// Whether feeding so many rows brings a sequence to its next token.
bool reaches_next_token(const PlannedSpan& span) {
  return span.sequence->job.max_tokens > 0 && span.rows == span.sequence->unfed();
}

SpanInput input_of(const PlannedSpan& span) {
  const Sequence& sequence = *span.sequence;
  SpanInput input{.past = sequence.cache.length(),
                  .pages = sequence.cache.page_tables(),
                  .outputs = reaches_next_token(span) ? 1 : 0,
                  .state = sequence.cache.state(),
                  .adapter = sequence.job.adapter,
                  .routing = sequence.job.routing.get()};
  for (int index = input.past; index < input.past + span.rows; ++index) {
    input.tokens.push_back(index < std::ssize(sequence.tokens) ? sequence.tokens[index]
                                                               : ~sequence.pending_row);
  }
  return input;
}

void check_finite(const Sample& sample) {
  if (sample.broken)
    fail(ErrorKind::internal, "the model's logits are not finite numbers; its weights may be damaged");
}

}  // namespace

Engine::Engine(Backend& backend, const LoadedNetwork& model, const EngineSettings& settings)
    : backend_(backend),
      run_ahead_(settings.run_ahead),
      runner_(backend, model),
      sampled_(backend.allocate(settings.scheduler.sequences * sizeof(int32_t))),
      cache_(backend, model.cache, settings.memory),
      scheduler_(cache_, settings.scheduler) {
  backend_.before_allocating([this](size_t bytes) { cache_.make_room(bytes); });
}

Engine::~Engine() {
  cancel_all();
  backend_.before_allocating({});
}

std::weak_ptr<Sequence> Engine::submit(Job job) {
  const auto sequence = std::make_shared<Sequence>(std::move(job));
  scheduler_.add(sequence);
  return sequence;
}

void Engine::cancel(const std::weak_ptr<Sequence>& handle) {
  if (const SharedSequence sequence = handle.lock()) end(sequence, JobEnd::cancelled);
}

void Engine::cancel_all() {
  while (!scheduler_.waiting().empty()) cancel(scheduler_.waiting().front());
  while (!scheduler_.running().empty()) cancel(scheduler_.running().back());
}

void Engine::step() {
  Scheduler::Plan plan;
  try {
    plan = scheduler_.plan();
    plan.spans.empty() ? collect_tokens() : run(plan.spans);
    cache_.write_some(plan.spans.empty());
  } catch (...) {
    // If planning itself failed, any of the running sequences may be the cause.
    if (plan.spans.empty()) {
      for (const SharedSequence& sequence : scheduler_.running()) plan.spans.push_back({sequence});
    }
    recover(plan.spans, current_error());
  }
  if (plan.too_big) {
    const Error error(
        ErrorKind::out_of_memory,
        fmt::format("out of memory: {} tokens do not fit the {} left for the cache; raise the memory limit",
                    plan.too_big->length(), format_bytes(cache_.capacity())));
    end(plan.too_big, JobEnd::failed, &error);
  }
}

void Engine::run(const std::vector<PlannedSpan>& spans) {
  std::vector<SpanInput> inputs;
  std::vector<SharedSequence> due;
  for (const PlannedSpan& span : spans) {
    inputs.push_back(input_of(span));
    if (inputs.back().outputs > 0) due.push_back(span.sequence);
  }
  const Tensor logits = runner_.forward(inputs, sampled_.as<int32_t>());
  ++counts_.steps;
  for (const PlannedSpan& span : spans) scheduler_.commit(*span.sequence, span.rows);

  // The device is busy with this step while the host deals with the last one's tokens.
  collect_tokens();
  int first_row = 0;
  for (size_t index = 0; index < spans.size(); first_row += spans[index++].rows) {
    const SharedSequence& sequence = spans[index].sequence;
    if (inputs[index].past >= sequence->prompt_length()) continue;
    if (inputs[index].past == sequence->reused && sequence->tokens.size() == sequence->job.prompt.size()) {
      counts_.reused_tokens += sequence->reused;
      ++(sequence->reused > 0 ? counts_.cache_hits : counts_.cache_misses);
    }
    counts_.prompt_tokens += spans[index].rows;
    score_prompt(sequence, first_row, inputs[index].past, spans[index].rows);
    report_prefill(sequence);
  }
  start_drawing(std::move(due), logits);
  if (!run_ahead_) collect_tokens();
}

void Engine::score_prompt(const SharedSequence& sequence, int first_row, int past, int rows) {
  // The row of token i scores token i + 1.
  const int begin = sequence->scored;
  const int stop = std::min(past + rows + 1, sequence->prompt_length());
  if (sequence->ended || begin >= stop) return;
  runner_.visit_logits(first_row + begin - 1 - past, stop - begin, [&](int offset, const Tensor& logits) {
    std::vector<SampleRow> settings(logits.rows, {.top_logprobs = std::max(0, sequence->job.top_logprobs)});
    for (int row = 0; row < logits.rows; ++row) {
      settings[row].forced_token = sequence->tokens[begin + offset + row];
      show_logits(sequence, begin + offset + row, logits.slice_rows(row, 1));
    }
    backend_.sample({logits, settings});
    for (const Sample& sample : backend_.samples()) {
      guarded(sequence, [&] {
        check_finite(sample);
        sequence->job.listener->on_prompt_score(sample);
        ++sequence->scored;
      });
    }
  });
}

void Engine::report_prefill(const SharedSequence& sequence) {
  if (std::ssize(sequence->tokens) > sequence->prompt_length())
    return;  // It is catching up after pre-emption.
  guarded(sequence, [&] { sequence->job.listener->on_prefill(sequence->cache.length(), sequence->reused); });
  if (sequence->job.max_tokens == 0 && sequence->unfed() == 0) end(sequence, JobEnd::length);
}

void Engine::show_logits(const SharedSequence& sequence, int length, const Tensor& row) {
  if (!sequence->job.wants_logits || sequence->ended) return;
  std::vector<float> logits = download_floats(backend_, row);
  guarded(sequence,
          [&] { sequence->job.listener->on_logits(std::span(sequence->tokens).first(length), logits); });
  backend_.upload(row.data, logits.data(), logits.size() * sizeof(float));
}

void Engine::start_drawing(std::vector<SharedSequence> sequences, const Tensor& logits) {
  if (sequences.empty()) return;
  std::vector<SampleRow> settings(sequences.size());
  for (int row = 0; row < logits.rows; ++row) {
    Sequence& sequence = *sequences[row];
    show_logits(sequences[row], sequence.length(), logits.slice_rows(row, 1));
    std::span<const uint32_t> allowed;
    guarded(sequences[row], [&] { allowed = sequence.job.listener->allowed_tokens(); });
    if (sequence.ended) continue;
    settings[row] = sequence.sampler.row_after(sequence.tokens);
    settings[row].allowed = allowed;
    settings[row].top_logprobs = sequence.job.top_logprobs;
  }
  backend_.sample({logits, settings, sampled_.as<int32_t>()});
  for (int row = 0; row < logits.rows; ++row) sequences[row]->pending_row = row;
  drawing_ = std::move(sequences);
}

void Engine::collect_tokens() {
  if (drawing_.empty()) return;
  const std::span<const Sample> samples = backend_.samples();
  for (const SharedSequence& sequence : std::exchange(drawing_, {})) {
    const Sample& sample = samples[std::exchange(sequence->pending_row, -1)];
    guarded(sequence, [&] {
      check_finite(sample);
      sequence->tokens.push_back(sample.chosen.token);
      sequence->suspect = false;
      ++counts_.generated_tokens;
      if (!sequence->job.listener->on_token(sample)) return end(sequence, JobEnd::stopped);
      if (sequence->drawn_out()) end(sequence, JobEnd::length);
    });
  }
}

void Engine::recover(const std::vector<PlannedSpan>& spans, const Error& error) {
  // Tokens that were being drawn are drawn again, and come out the same.
  std::vector<SharedSequence> involved = std::exchange(drawing_, {});
  for (const SharedSequence& sequence : involved) sequence->pending_row = -1;
  for (const PlannedSpan& span : spans) involved.push_back(span.sequence);
  if (error.kind() == ErrorKind::out_of_memory) cache_.clear_memory();
  for (auto sequence = involved.rbegin(); sequence != involved.rend(); ++sequence) {
    if ((*sequence)->ended) continue;
    (*sequence)->suspect = true;
    scheduler_.requeue(*sequence, false);
  }
  if (spans.size() == 1) end(spans[0].sequence, JobEnd::failed, &error);
}

void Engine::guarded(const SharedSequence& sequence, FunctionRef<void()> call) {
  if (sequence->ended) return;
  try {
    call();
  } catch (...) {
    const Error error = current_error();
    end(sequence, JobEnd::failed, &error);
  }
}

void Engine::end(const SharedSequence& sequence, JobEnd how, const Error* error) {
  if (std::exchange(sequence->ended, true)) return;
  scheduler_.remove(sequence, how != JobEnd::failed);
  sequence->job.listener->on_end(how, error);
}

}  // namespace treadle
