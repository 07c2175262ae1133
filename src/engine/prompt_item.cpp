#include "engine/prompt_item.h"

#include "core/error.h"
#include "engine/job.h"
#include "models/encoders/encoder.h"

namespace treadle {
namespace {

/// No token's id is negative, so no text can pass for an item.
int32_t key_of(const PromptItem& item, int row) {
  return static_cast<int32_t>(item.digest[row % item.digest.size()] | 0x80000000U);
}

/// How many more tokens than positions an item takes.
int overlap_of(const PromptItem& item) {
  return item.grid_columns == 0 ? 0 : item.rows - std::max(item.grid_columns, item.rows / item.grid_columns);
}

void set_positions(const Job& job, SpanInput& span) {
  const int rows = static_cast<int>(span.tokens.size());
  const int end = span.past + rows;
  const auto is_grid_here = [&](const PromptItem& item) {
    return item.grid_columns > 0 && item.begin() < end && item.end() > span.past;
  };
  span.position_shift = position_shift_at(job, span.past);
  if (std::ranges::none_of(job.media, is_grid_here)) return;
  span.positions.resize(size_t{kPositionAxes} * rows);
  const auto set = [&](int token, std::array<int, kPositionAxes> position) {
    for (int axis = 0; axis < kPositionAxes; ++axis)
      span.positions[axis * rows + token - span.past] = position[axis];
  };
  for (int token = span.past; token < end; ++token) {
    const int position = token + position_shift_at(job, token);
    set(token, {position, position, position});
  }
  for (const PromptItem& item : job.media) {
    if (!is_grid_here(item)) continue;
    const int start = item.begin() + position_shift_at(job, item.begin());
    for (int token = std::max(item.begin(), span.past); token < std::min(item.end(), end); ++token) {
      const int row = token - item.begin();
      set(token, {start, start + row / item.grid_columns, start + row % item.grid_columns});
    }
  }
}

void set_sights(const PromptItem& item, SpanInput& span) {
  const EncoderTraits& traits = item.encoder->traits();
  if (traits.sight == EncoderTraits::Sight::nowhere) return;
  const int end = span.past + static_cast<int>(span.tokens.size());
  for (const Cuts::Stretch& run : item.runs) {
    if (run.begin < span.past || run.end > end) continue;  // The job's cuts leave it wholly in or out.
    for (int token = span.past + static_cast<int>(span.sights.size()); token < end; ++token)
      span.sights.push_back({token, token});
    const int last_anchor =
        traits.window > 0 ? run.begin + std::min(traits.window, run.end - run.begin) - 1 : run.end;
    for (int token = run.begin; token < run.end; ++token)
      span.sights[token - span.past] = {std::min(token, last_anchor), run.end - 1};
    span.sights_need_window = traits.sight == EncoderTraits::Sight::in_sliding_layers;
  }
}

}  // namespace

void place_items(Job& job, std::vector<PromptItem> items) {
  if (items.empty()) return;
  job.keys = job.prompt;
  for (PromptItem& item : items) {
    const EncoderTraits& traits = item.encoder->traits();
    auto next = job.keys.begin();  // The placeholders of earlier items are keys by now.
    for (int row = 0; row < item.rows; ++row) {
      next = std::find(next, job.keys.end(), traits.placeholder);
      if (next == job.keys.end())
        fail("{}: the prompt lacks its placeholders; check the tokenizer", item.name);
      *next = key_of(item, row);
      const auto token = static_cast<int>(next - job.keys.begin());
      if (item.runs.empty() || item.runs.back().end != token) item.runs.push_back({token, token});
      ++item.runs.back().end;
    }
  }
  std::ranges::sort(items, {}, &PromptItem::begin);
  for (const PromptItem& item : items) {
    const EncoderTraits& traits = item.encoder->traits();
    if (std::ranges::count(job.keys, traits.placeholder) > 0)
      fail("the prompt has more placeholders than its images and sounds need; check the chat template");
    if (traits.sight != EncoderTraits::Sight::nowhere)
      std::ranges::copy(item.runs, std::back_inserter(job.cuts.wholes));
  }
  // The same question about another item, and another question about the same.
  job.resume_points.insert(job.resume_points.end(), {items.back().begin(), items.back().end()});
  job.media = std::move(items);
}

int position_shift_at(const Job& job, int token) {
  int shift = 0;
  for (const PromptItem& item : job.media) shift -= item.end() <= token ? overlap_of(item) : 0;
  return shift;
}

void describe_items(const Job& job, SpanInput& span) {
  set_positions(job, span);
  for (const PromptItem& item : job.media) set_sights(item, span);
}

}  // namespace treadle
