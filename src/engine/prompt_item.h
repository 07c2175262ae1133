#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/cuts.h"

namespace treadle {

class Encoder;
struct EncoderInput;
struct Job;
struct SpanInput;

/// An image or a sound in a job's prompt.
struct PromptItem {
  using Digest = std::array<uint32_t, 8>;

  std::string name;  ///< For errors.
  Digest digest{};   ///< Of all that its rows depend on besides the weights.
  const Encoder* encoder = nullptr;
  int rows = 0;          ///< The encoder's.
  int grid_columns = 0;  ///< As in a MediaLayout.
  /// Decodes and preprocesses it. It runs on a thread of its own, and only if the caches lack the item.
  std::function<EncoderInput()> prepare;
  std::shared_ptr<const EncoderInput> input;  ///< The result of that, if it is at hand already.
  std::vector<Cuts::Stretch> runs;            ///< The tokens that its rows stand in for.

  int begin() const { return runs.front().begin; }
  int end() const { return runs.back().end; }
};

/// Gives the items the prompt's placeholders in turn, and sets the job's media, keys and cuts. Throws unless
/// there is one placeholder for each row.
void place_items(Job& job, std::vector<PromptItem> items);

/// What to add to the index of a token of text to get its position.
int position_shift_at(const Job& job, int token);

/// Sets the positions and sights that the job's items ask of a span which has its tokens and its past.
void describe_items(const Job& job, SpanInput& span);

}  // namespace treadle
