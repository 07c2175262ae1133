#include "step/cache_layout.h"

#include <algorithm>

#include "backend/turbo_tables.h"
#include "core/arithmetic.h"
#include "core/error.h"

namespace treadle {
namespace {

// Models lean on the first tokens as a place to put attention that they do not need.
constexpr int kPinnedTokens = 4;

}  // namespace

KvSlot CacheLayout::add_attention(KvShape shape, int window) {
  const size_t plain_bytes = backend_->page_bytes(shape);
  shape.format = format_for(shape.head_dim);
  AttentionOp op{.kv = shape, .window = window};
  if (settings_.max_tokens > 0 && (window == 0 || window > settings_.max_tokens)) {
    if (settings_.max_tokens <= kPinnedTokens)
      fail("--max-kv-size must be more than the {} tokens that are always kept", kPinnedTokens);
    op.pinned = kPinnedTokens;
    op.window = settings_.max_tokens - kPinnedTokens;
  }
  if (shape.format.scheme != KvFormat::Scheme::plain)
    op.plain_pages = divide_up(settings_.plain_tokens, kPageTokens);
  if (shape.format.scheme == KvFormat::Scheme::turboquant) {
    const int dim = shape.head_dim;
    op.turbo = {turbo_table(dim, 0), turbo_table(dim, shape.format.key_bits),
                turbo_table(dim, shape.format.value_bits)};
  }

  const bool pinned = op.pinned > 0;
  auto group = std::ranges::find_if(
      groups_, [&](const CacheGroup& one) { return one.window == op.window && one.pinned == pinned; });
  if (group == groups_.end()) group = groups_.insert(group, {op.window, pinned, op.plain_pages});
  op.page_offset = std::exchange(group->page_bytes, group->page_bytes + backend_->page_bytes(shape));
  op.plain_page_offset = std::exchange(group->plain_page_bytes, group->plain_page_bytes + plain_bytes);
  return slots_.emplace_back(KvSlot{static_cast<int>(group - groups_.begin()), op});
}

KvFormat CacheLayout::format_for(int head_dim) const {
  KvFormat format = settings_.format;
  if (format.scheme == KvFormat::Scheme::plain) return format;
  if (head_dim % 16 != 0)
    fail("--kv-bits needs a head_dim that is a multiple of 16, but this model's is {}", head_dim);
  if (format.scheme != KvFormat::Scheme::uniform) return format;
  if (format.group_size == 0) format.group_size = std::min(head_dim & -head_dim, 64);
  if (head_dim % format.group_size != 0)
    fail("--kv-group-size {} does not divide this model's head_dim of {}", format.group_size, head_dim);
  return format;
}

const float* CacheLayout::turbo_table(int head_dim, int bits) {
  Buffer& table = turbo_tables_[{head_dim, bits}];
  if (table.data() == nullptr) {
    const std::vector<float> values = bits == 0 ? turbo_signs(head_dim) : turbo_centroids(head_dim, bits);
    table = backend_->allocate(values.size() * sizeof(float));
    backend_->upload(table.data(), values.data(), table.bytes());
  }
  return table.as<float>();
}

size_t CacheLayout::add_state(size_t bytes) {
  return std::exchange(state_bytes_, state_bytes_ + round_up<size_t>(bytes, 256));
}

int CacheLayout::add_recurrence(Recurrence recurrence) {
  recurrences_.push_back(std::move(recurrence));
  return static_cast<int>(recurrences_.size()) - 1;
}

void CacheLayout::add_slack(int tokens) {
  for (CacheGroup& group : groups_) group.slack = tokens;
}

bool CacheLayout::needs_resume_points() const {
  return state_bytes_ > 0 ||
         std::ranges::any_of(groups_, [](const CacheGroup& group) { return group.window > 0; });
}

size_t CacheLayout::bytes_for(int tokens, int step_rows) const {
  size_t bytes = state_bytes_;
  for (const CacheGroup& group : groups_) {
    int pages = divide_up(tokens, kPageTokens);
    // A window rarely starts where a page does, hence the extra one.
    if (group.window > 0)
      pages = std::min(
          pages, divide_up(group.window + group.slack + step_rows, kPageTokens) + (group.pinned ? 2 : 1));
    const int plain = std::min(pages, group.plain_pages);
    bytes += plain * group.plain_page_bytes + (pages - plain) * group.page_bytes;
  }
  return bytes;
}

size_t CacheLayout::bytes_per_token() const {
  size_t bytes = 0;
  for (const CacheGroup& group : groups_) bytes += group.page_bytes / kPageTokens;
  return bytes;
}

}  // namespace treadle
