#include "engine/engine.h"

#include <algorithm>

#include "core/error.h"
#include "core/system.h"

namespace treadle {
namespace {

SpanInput known_rows(const Sequence& sequence, int rows) {
  SpanInput input{.past = sequence.cache.length(),
                  .pages = sequence.cache.page_tables(),
                  .state = sequence.cache.state(),
                  .adapter = sequence.job.adapter,
                  .routing = sequence.job.routing.get()};
  for (int index = input.past; index < input.past + rows; ++index) {
    input.tokens.push_back(index < std::ssize(sequence.tokens) ? sequence.tokens[index]
                                                               : ~sequence.pending_row);
  }
  return input;
}

/// Puts the turns in the order that a step needs, and gives each its place.
std::vector<SpanInput> lay_out(std::vector<std::vector<Turn*>>& groups) {
  std::vector<SpanInput> inputs;
  int row = 0;
  int output = 0;
  for (const bool tentative : {true, false}) {
    for (const std::vector<Turn*>& group : groups) {
      for (Turn* turn : group) {
        if ((turn->input.tentative == std::ssize(turn->input.tokens)) != tentative) continue;
        turn->first_row = std::exchange(row, row + static_cast<int>(turn->input.tokens.size()));
        turn->first_output = std::exchange(output, output + turn->input.outputs);
        inputs.push_back(turn->input);
      }
    }
  }
  for (std::vector<Turn*>& group : groups) std::ranges::sort(group, {}, &Turn::first_row);
  return inputs;
}

}  // namespace

Engine::Engine(Backend& backend, const LoadedNetwork& model, const EngineSettings& settings)
    : backend_(backend),
      settings_(settings),
      runner_(backend, model),
      chosen_(backend.allocate(sizeof(int32_t) * kChosenPerSequence * settings.scheduler.sequences)),
      cache_(backend, model.cache, settings.memory),
      scheduler_(cache_, settings.scheduler),
      delivery_(backend, scheduler_, counts_),
      media_(backend, model, settings.scheduler, cache_, scheduler_, delivery_, counts_),
      decodings_(make_decodings({backend, model, settings_, runner_, cache_, scheduler_, delivery_, counts_,
                                 chosen_.as<int32_t>()})) {
  backend_.before_allocating([this](size_t bytes) { cache_.make_room(bytes); });
}

Engine::~Engine() {
  cancel_all();
  backend_.before_allocating({});
}

std::weak_ptr<Sequence> Engine::submit(Job job) {
  const auto sequence = std::make_shared<Sequence>(std::move(job));
  try {
    sequence->decoding =
        std::ranges::find_if(decodings_, [&](const auto& one) { return one->adopt(*sequence); })->get();
  } catch (...) {
    const Error error = current_error();
    sequence->job.listener->on_end(JobEnd::failed, &error);
    return {};
  }
  media_.count(sequence->job);
  scheduler_.add(sequence);
  return sequence;
}

void Engine::cancel(const std::weak_ptr<Sequence>& handle) {
  if (const SharedSequence sequence = handle.lock()) delivery_.end(sequence, JobEnd::cancelled);
  delivery_.release_ended();
}

void Engine::cancel_all() {
  while (!scheduler_.waiting().empty()) cancel(scheduler_.waiting().front());
  while (!scheduler_.running().empty()) cancel(scheduler_.running().back());
}

void Engine::step() {
  Scheduler::Plan plan;
  try {
    media_.advance();
    for (const auto& decoding : decodings_) {
      std::vector<SharedSequence> own = scheduler_.running();
      std::erase_if(own, [&](const SharedSequence& one) { return one->decoding != decoding.get(); });
      decoding->prepare(own);
    }
    delivery_.release_ended();
    plan = scheduler_.plan();
    plan.spans.empty() ? collect() : run(plan.spans);
    delivery_.release_ended();
    cache_.write_some(plan.spans.empty());
    if (plan.spans.empty()) media_.wait();
  } catch (...) {
    // If planning itself failed, any of the running sequences may be the cause. A suspect is planned alone.
    if (plan.spans.empty()) {
      for (const SharedSequence& sequence : scheduler_.running()) plan.spans.push_back({sequence});
      const auto suspect =
          std::ranges::find_if(plan.spans, [](const auto& span) { return span.sequence->suspect; });
      if (suspect != plan.spans.end()) plan.spans = {*suspect};
    }
    recover(plan.spans, current_error());
  }
  // An encoder's working memory comes back when it is done.
  if (plan.too_big && !media_.encoding()) {
    const int tokens = plan.too_big->length();
    const bool within_budget =
        plan.too_big->job.media.empty() &&
        cache_.layout().bytes_for(tokens + kPageTokens, settings_.scheduler.step_rows) <= cache_.capacity();
    const Error error(
        ErrorKind::out_of_memory,
        within_budget
            ? fmt::format(
                  "out of {} memory: another program holds what {} tokens need; stop it, or try again later",
                  backend_.name(), tokens)
            : fmt::format(
                  "out of memory: {} tokens do not fit the {} left for the cache; raise the memory limit",
                  tokens, format_bytes(cache_.capacity())));
    delivery_.end(plan.too_big, JobEnd::failed, error);
    delivery_.release_ended();
  }
}

void Engine::run(const std::vector<PlannedSpan>& spans) {
  std::vector<Turn> turns;
  turns.reserve(spans.size());
  for (const auto& [sequence, rows, proposed] : spans)
    turns.push_back({sequence, rows, proposed, known_rows(*sequence, rows)});
  std::vector<std::vector<Turn*>> groups(decodings_.size());
  const auto for_each_group = [&](auto call) {
    for (size_t index = 0; index < groups.size(); ++index) {
      if (!groups[index].empty()) call(*decodings_[index], groups[index]);
    }
  };
  for (Turn& turn : turns) {
    const auto owner =
        std::ranges::find(decodings_, turn.sequence->decoding, &std::unique_ptr<Decoding>::get);
    groups[owner - decodings_.begin()].push_back(&turn);
  }

  for_each_group([](Decoding& decoding, Turns own) { decoding.propose(own); });
  for (Turn& turn : turns) MediaStage::describe(*turn.sequence, turn.input);
  const Tensor logits = runner_.forward(lay_out(groups), chosen_.as<int32_t>());
  ++counts_.steps;
  for_each_group([](Decoding& decoding, Turns own) { decoding.observe(own); });
  for (const Turn& turn : turns) scheduler_.commit(*turn.sequence, turn.rows);

  // The device is busy with this step while the host deals with the last one's tokens.
  collect();
  for (const Turn& turn : turns) account_for_prompt(turn);
  for_each_group([&](Decoding& decoding, Turns own) { decoding.conclude(own, logits); });
}

void Engine::collect() {
  for (const auto& decoding : decodings_) decoding->collect();
}

void Engine::account_for_prompt(const Turn& turn) {
  Sequence& sequence = *turn.sequence;
  const bool first = !std::exchange(sequence.counted, true);
  if (first) {
    counts_.reused_tokens += sequence.reused;
    ++(sequence.reused > 0 ? counts_.cache_hits : counts_.cache_misses);
  }
  if (turn.input.past >= sequence.prompt_length() || (turn.rows == 0 && !first)) return;
  counts_.prompt_tokens += turn.rows;
  score_prompt(turn);
  if (std::ssize(sequence.tokens) > sequence.prompt_length()) return;  // It is catching up after pre-emption.
  const bool read = sequence.unfed() == 0;
  delivery_.guarded(turn.sequence, [&] {
    sequence.job.listener->on_prefill(read ? sequence.prompt_length() : sequence.cache.length(),
                                      sequence.reused);
  });
  if (read && sequence.job.max_tokens == 0) delivery_.end(turn.sequence, JobEnd::length);
}

void Engine::score_prompt(const Turn& turn) {
  // The row of token i scores token i + 1.
  const SharedSequence& sequence = turn.sequence;
  const int past = turn.input.past;
  const int begin = sequence->scored;
  const int stop = std::min(past + turn.rows + 1, sequence->prompt_length());
  if (sequence->ended || begin >= stop) return;
  runner_.visit_logits(turn.first_row + begin - 1 - past, stop - begin,
                       [&](int offset, const Tensor& logits) {
                         std::vector<SampleRow> settings(
                             logits.rows, {.top_logprobs = std::max(0, sequence->job.top_logprobs)});
                         for (int row = 0; row < logits.rows; ++row) {
                           settings[row].forced_token = sequence->tokens[begin + offset + row];
                           delivery_.show_logits(sequence, begin + offset + row, logits.slice_rows(row, 1));
                         }
                         backend_.sample({logits, settings});
                         for (const Sample& sample : backend_.samples()) {
                           delivery_.guarded(sequence, [&] {
                             check_finite(sample);
                             sequence->job.listener->on_prompt_score(sample);
                             ++sequence->scored;
                           });
                         }
                       });
}

void Engine::recover(const std::vector<PlannedSpan>& spans, const Error& error) {
  delivery_.release_ended(false);
  std::vector<SharedSequence> involved;
  for (const auto& decoding : decodings_)
    std::ranges::copy(decoding->abandon(), std::back_inserter(involved));
  for (const PlannedSpan& span : spans) involved.push_back(span.sequence);
  if (error.kind() == ErrorKind::out_of_memory) cache_.clear_memory();
  for (auto sequence = involved.rbegin(); sequence != involved.rend(); ++sequence) {
    if ((*sequence)->ended) continue;
    (*sequence)->suspect = true;
    scheduler_.requeue(*sequence, false);
  }
  if (spans.size() == 1) delivery_.end(spans[0].sequence, JobEnd::failed, error);
  delivery_.release_ended();
}

}  // namespace treadle
