#include "step/step.h"

#include <algorithm>
#include <bit>

#include "core/arithmetic.h"

namespace treadle {
namespace {

// Short contexts share one recording; beyond this there is one for each doubling.
constexpr unsigned kShortestLengthBucket = 1024;
constexpr size_t kArrayAlignment = 16;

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

int pages_of(const SpanInput& span) {
  return divide_up(span.past + rows_of(span), kPageTokens);
}

}  // namespace

Step::Step(Backend& backend, int cache_groups) : backend_(backend), arena_(backend), batches_(cache_groups) {}

void Step::begin(std::span<const SpanInput> spans, const int32_t* sampled, Tap tap) {
  sampled_ = sampled;
  tap_ = std::move(tap);
  measure(spans);

  size_t bytes = 4 * (rows() * sizeof(int32_t) + kArrayAlignment);
  for (const SpanInput& span : spans) {
    bytes += batches_.size() * (sizeof(Span) + pages_of(span) * sizeof(void*) + 2 * kArrayAlignment);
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
  for (const SpanInput& span : spans) {
    if (span.embeddings) embeddings_.push_back({batch.rows, span.embeddings});
    batch.rows += rows_of(span);
    batch.max_span_rows = std::max(batch.max_span_rows, rows_of(span));
    batch.max_length = std::max(batch.max_length, span.past + rows_of(span));
    outputs_ += span.outputs;
  }
  replayable_ = batch.max_span_rows <= kMaxReplaySpanRows && embeddings_.empty() && !tap_;
  if (replayable_) {
    batch.max_length =
        static_cast<int>(std::bit_ceil(std::max<unsigned>(batch.max_length, kShortestLengthBucket)));
  }
  std::ranges::fill(batches_, batch);
}

void Step::describe(std::span<const SpanInput> spans) {
  Mirror mirror(staged_.data(), description_.as<char>());
  const auto tokens = mirror.add<int32_t>(rows());
  const auto positions = mirror.add<int32_t>(rows());
  const auto span_of_row = mirror.add<int32_t>(rows());
  const auto output_rows = mirror.add<int32_t>(outputs_);
  tokens_ = tokens.device;
  output_rows_ = output_rows.device;
  int row = 0;
  int output = 0;
  for (size_t index = 0; index < spans.size(); ++index) {
    const SpanInput& span = spans[index];
    for (int i = 0; i < rows_of(span); ++i, ++row) {
      tokens.host[row] = span.tokens[i];
      positions.host[row] = span.positions.empty() ? span.past + i : span.positions[i];
      span_of_row.host[row] = static_cast<int32_t>(index);
      if (i >= rows_of(span) - span.outputs) output_rows.host[output++] = row;
    }
  }

  // Page tables vary in length, so they come last: no address in a recording depends on them.
  const auto all_spans = mirror.add<Span>(batches_.size() * spans.size());
  for (size_t group = 0; group < batches_.size(); ++group) {
    Span* described = all_spans.host + group * spans.size();
    Batch& batch = batches_[group];
    batch.spans = all_spans.device + group * spans.size();
    batch.span_of_row = span_of_row.device;
    batch.positions = positions.device;
    batch.host_spans = replayable_ ? nullptr : described;
    row = 0;
    for (const SpanInput& span : spans) {
      const auto table = mirror.add<void*>(pages_of(span));
      std::copy_n(span.pages[group].begin(), pages_of(span), table.host);
      *described++ = {row, rows_of(span), span.past, table.device};
      row += rows_of(span);
    }
  }
  backend_.upload(description_.data(), staged_.data(), mirror.size());
}

void Step::run(FunctionRef<void()> forward) {
  if (!replayable_) return forward();
  const Batch& batch = batches_[0];
  backend_.replay({this, batch.rows, batch.span_count, batch.max_span_rows, batch.max_length, outputs_},
                  forward);
}

void Step::embed(const Matrix& table, float scale, const Tensor& hidden) const {
  backend_.embed({.table = &table, .ids = tokens_, .sampled = sampled_, .scale = scale, .output = hidden});
  for (const auto& [first_row, given] : embeddings_) {
    backend_.copy(hidden.row<float>(first_row), given.data, sizeof(float) * given.rows * given.cols);
  }
}

}  // namespace treadle
