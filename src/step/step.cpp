#include "step/step.h"

#include <algorithm>
#include <bit>

#include "core/arithmetic.h"

namespace treadle {
namespace {

// Short contexts share one recording; beyond this there is one for each doubling.
constexpr unsigned kShortestLengthBucket = 1024;
constexpr size_t kArrayAlignment = 16;
// Five arrays of numbers, the positions, and two arrays of sights.
constexpr size_t kValuesPerRow = 5 + kPositionAxes + 2 * 2;

/// Lays out arrays at the same offsets in host memory and in the back end's.
class Mirror {
 public:
  template <typename T>
  struct Array {
    T* host;
    const T* device;
  };

  Mirror(char* host, const char* device) : host_(host), device_(device) {}

  template <typename T>
  Array<T> add(size_t count) {
    const size_t offset = std::exchange(size_, size_ + round_up(count * sizeof(T), kArrayAlignment));
    return {reinterpret_cast<T*>(host_ + offset), reinterpret_cast<const T*>(device_ + offset)};
  }
  size_t size() const { return size_; }

 private:
  char* host_;
  const char* device_;
  size_t size_ = 0;
};

int rows_of(const SpanInput& span) {
  return static_cast<int>(span.tokens.size());
}

int32_t position_of(const SpanInput& span, int axis, int row) {
  if (span.positions.empty()) return span.past + span.position_shift + row;
  return span.positions[(span.positions.size() > span.tokens.size() ? axis * rows_of(span) : 0) + row];
}

int pages_of(const SpanInput& span) {
  return divide_up(span.past + rows_of(span), kPageTokens);
}

}  // namespace

Step::Step(Backend& backend, int cache_groups) : backend_(backend), arena_(backend), batches_(cache_groups) {}

void Step::begin(std::span<const SpanInput> spans, const int32_t* sampled, Tap tap) {
  sampled_ = sampled;
  tap_ = std::move(tap);
  keepsakes_ = {};
  measure(spans);

  size_t bytes = kValuesPerRow * (rows() * sizeof(int32_t) + kArrayAlignment);
  for (const SpanInput& span : spans) {
    bytes += batches_.size() * (sizeof(Span) + pages_of(span) * sizeof(void*) + 2 * kArrayAlignment);
    bytes += round_up(span.records.size(), kArrayAlignment);
  }
  // Recordings go first, so that none outlives its memory even if an allocation fails.
  if (bytes > description_.bytes() || arena_.must_move()) backend_.forget(this);
  arena_.reset();
  if (bytes > description_.bytes()) {
    staged_.resize(std::max<size_t>(2 * bytes, 1 << 14));
    description_ = backend_.allocate(staged_.size());
  }
  describe(spans);
}

void Step::measure(std::span<const SpanInput> spans) {
  Batch batch{.span_count = static_cast<int>(spans.size())};
  outputs_ = 0;
  embeddings_.clear();
  logged_.clear();
  expert_layers_ = 0;
  any_adapter_ = false;
  any_sights_ = false;
  tentative_rows_ = 0;
  for (const SpanInput& span : spans) {
    for (const GivenRows& given : span.embeddings) embeddings_.emplace_back(given).first_row += batch.rows;
    if (span.positions.size() > span.tokens.size()) batch.position_axes = kPositionAxes;
    if (span.tentative == rows_of(span)) tentative_rows_ += span.tentative;
    any_sights_ |= !span.sights.empty();
    if (span.routing != nullptr) logged_.push_back({batch.rows, rows_of(span), span.past, span.routing});
    any_adapter_ |= span.adapter >= 0;
    batch.rows += rows_of(span);
    batch.max_span_rows = std::max(batch.max_span_rows, rows_of(span));
    batch.max_length = std::max(batch.max_length, span.past + rows_of(span));
    outputs_ += span.outputs;
  }
  replayable_ = batch.max_span_rows <= kMaxReplaySpanRows && embeddings_.empty() && logged_.empty() &&
                !tap_ && batch.position_axes == 1;
  if (replayable_) {
    batch.max_length =
        static_cast<int>(std::bit_ceil(std::max<unsigned>(batch.max_length, kShortestLengthBucket)));
  }
  std::ranges::fill(batches_, batch);
}

void Step::describe(std::span<const SpanInput> spans) {
  Mirror mirror(staged_.data(), description_.as<char>());
  const auto tokens = mirror.add<int32_t>(rows());
  const int axes = batches_[0].position_axes;
  const auto positions = mirror.add<int32_t>(static_cast<size_t>(axes) * rows());
  const auto sights = mirror.add<Sight>(any_sights_ ? rows() : 0);
  const auto window_sights = mirror.add<Sight>(any_sights_ ? rows() : 0);
  const auto span_of_row = mirror.add<int32_t>(rows());
  const auto row_numbers = mirror.add<int32_t>(rows());
  const auto adapters = mirror.add<int32_t>(rows());
  const auto output_rows = mirror.add<int32_t>(outputs_);
  tokens_ = tokens.device;
  window_sights_ = any_sights_ ? window_sights.device : nullptr;
  row_numbers_ = row_numbers.device;
  adapters_ = adapters.device;
  output_rows_ = output_rows.device;
  int row = 0;
  int output = 0;
  for (size_t index = 0; index < spans.size(); ++index) {
    const SpanInput& span = spans[index];
    for (int i = 0; i < rows_of(span); ++i, ++row) {
      tokens.host[row] = span.tokens[i];
      for (int axis = 0; axis < axes; ++axis)
        positions.host[axis * rows() + row] = position_of(span, axis, i);
      if (any_sights_) {
        const Sight causal{span.past + i, span.past + i};
        window_sights.host[row] = span.sights.empty() ? causal : span.sights[i];
        sights.host[row] = span.sights_need_window ? causal : window_sights.host[row];
      }
      span_of_row.host[row] = static_cast<int32_t>(index);
      row_numbers.host[row] = row;
      adapters.host[row] = span.adapter;
      if (i >= rows_of(span) - span.outputs) output_rows.host[output++] = row;
    }
  }

  size_t record_bytes = 0;
  for (const SpanInput& span : spans) record_bytes += span.records.size();
  auto records = mirror.add<std::byte>(record_bytes);
  records_ = records.device;
  for (const SpanInput& span : spans) records.host = std::ranges::copy(span.records, records.host).out;

  // Page tables vary in length, so they come last: no address in a recording depends on them.
  const auto all_spans = mirror.add<Span>(batches_.size() * spans.size());
  for (size_t group = 0; group < batches_.size(); ++group) {
    Span* described = all_spans.host + group * spans.size();
    Batch& batch = batches_[group];
    batch.spans = all_spans.device + group * spans.size();
    batch.span_of_row = span_of_row.device;
    batch.positions = positions.device;
    batch.sights = any_sights_ ? sights.device : nullptr;
    batch.host_spans = replayable_ ? nullptr : described;
    row = 0;
    for (const SpanInput& span : spans) {
      const auto table = mirror.add<void*>(pages_of(span));
      std::copy_n(span.pages[group].begin(), pages_of(span), table.host);
      *described++ = {row, rows_of(span), span.past, table.device, span.state, span.tentative};
      row += rows_of(span);
    }
  }
  backend_.upload(description_.data(), staged_.data(), mirror.size());
}

void Step::run(FunctionRef<void()> forward, int variant) {
  if (!replayable_) return forward();
  const Batch& batch = batches_[0];
  backend_.replay({this, batch.rows, batch.span_count, batch.max_span_rows, batch.max_length, outputs_,
                   any_adapter_, any_sights_, tentative_rows_, variant},
                  forward);
}

void Step::look_up(const Projection& table, float scale, const Tensor& output) const {
  backend_.embed({.table = table.matrix,
                  .ids = tokens_,
                  .sampled = sampled_,
                  .scale = scale,
                  .output = output,
                  .lora = adapted(table.lora)});
}

void Step::embed(const Projection& table, float scale, const Tensor& hidden) const {
  look_up(table, scale, hidden);
  for (const auto& [first_row, given, deeper] : embeddings_) {
    backend_.copy(hidden.row<float>(first_row), given.data, sizeof(float) * given.rows * given.cols);
  }
}

void Step::tap(int block, const Tensor& hidden) const {
  for (const auto& [first_row, given, deeper] : embeddings_) {
    if (block >= std::ssize(deeper)) continue;
    backend_.elementwise(
        {.input = deeper[block], .output = hidden.slice_rows(first_row, given.rows), .accumulate = true});
  }
  keep_features(block, hidden);
  if (tap_) tap_(block, hidden);
}

void Step::keep_features(int block, const Tensor& hidden) const {
  for (int index = 0; index < std::ssize(keepsakes_.blocks); ++index) {
    if (keepsakes_.blocks[index] != block) continue;
    backend_.gather({hidden, row_numbers_, keepsakes_.features.slice_cols(index * hidden.cols, hidden.cols)});
  }
}

void Step::log_recurrent_inputs(int recurrence, const Tensor& inputs) const {
  if (!keepsakes_.recurrent_inputs.empty())
    backend_.gather({inputs, row_numbers_, keepsakes_.recurrent_inputs[recurrence]});
}

void Step::moe(MoeOp op) {
  for (Projection* part : {&op.router, &op.up, &op.down, &op.shared_up, &op.shared_down, &op.shared_gate})
    part->lora = adapted(part->lora);
  if (logged_.empty()) return backend_.moe(op);

  const int layer = expert_layers_++;
  const ptrdiff_t chosen = op.routing.chosen;
  std::vector<int32_t> choices;
  const Buffer on_device = backend_.allocate(rows() * chosen * sizeof(int32_t));
  if (const LoggedSpan& only = logged_[0]; only.log->replay) {
    for (int row = 0; row < rows(); ++row)
      std::ranges::copy(only.log->choices.at({layer, only.past + row}), std::back_inserter(choices));
    backend_.upload(on_device.data(), choices.data(), on_device.bytes());
    op.forced_choices = on_device.as<int32_t>();
    return backend_.moe(op);
  }
  op.record_choices = on_device.as<int32_t>();
  backend_.moe(op);
  choices.resize(rows() * chosen);
  backend_.download(choices.data(), on_device.data(), on_device.bytes());
  for (const LoggedSpan& span : logged_) {
    for (int row = 0; row < span.rows; ++row) {
      const auto first = choices.begin() + (span.first_row + row) * chosen;
      span.log->choices[{layer, span.past + row}].assign(first, first + chosen);
    }
  }
}

}  // namespace treadle
