#pragma once

#include <memory>

#include "backend/backend.h"

namespace treadle {

/// Bytes in pages. What no sequence uses is held only for reuse.
struct PageUsage {
  size_t total = 0;
  size_t active = 0;

  size_t cached() const { return total - active; }
};

/// Cache memory that sequences and the prefix tree share. Its written slots never change.
class Page {
 public:
  Page(Buffer memory, PageUsage& usage) : memory_(std::move(memory)), usage_(usage) {
    usage_.total += bytes();
  }
  Page(const Page&) = delete;
  Page& operator=(const Page&) = delete;
  ~Page() { usage_.total -= bytes(); }

  void* data() const { return memory_.data(); }
  size_t bytes() const { return memory_.bytes(); }
  bool leased() const { return leases_ > 0; }

 private:
  friend class PageLease;

  Buffer memory_;
  PageUsage& usage_;
  int leases_ = 0;
};

/// A running sequence's hold on a page, which makes the page count as active.
class PageLease {
 public:
  PageLease() = default;
  explicit PageLease(std::shared_ptr<Page> page) : page_(std::move(page)) {
    if (page_ && page_->leases_++ == 0) page_->usage_.active += page_->bytes();
  }
  PageLease(PageLease&& other) noexcept = default;
  PageLease& operator=(PageLease&& other) noexcept {
    page_.swap(other.page_);
    return *this;
  }
  ~PageLease() {
    if (page_ && --page_->leases_ == 0) page_->usage_.active -= page_->bytes();
  }

  const std::shared_ptr<Page>& page() const { return page_; }

 private:
  std::shared_ptr<Page> page_;
};

}  // namespace treadle
