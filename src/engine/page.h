#pragma once

#include <memory>

#include "backend/backend.h"

namespace treadle {

/// A page of keys and values or a recurrent state, wherever it is kept. Its written slots never change.
class Page {
 public:
  Page() = default;
  Page(const Page&) = delete;
  Page& operator=(const Page&) = delete;
  virtual ~Page() = default;

  /// Whether it is in use, so that forgetting it would free nothing.
  virtual bool leased() const { return false; }
};

/// Bytes in memory pages. What no sequence uses is held only for reuse.
struct PageUsage {
  size_t total = 0;
  size_t active = 0;

  size_t cached() const { return total - active; }
};

class MemoryPage : public Page {
 public:
  MemoryPage(Buffer memory, PageUsage& usage) : memory_(std::move(memory)), usage_(usage) {
    usage_.total += bytes();
  }
  ~MemoryPage() override { usage_.total -= bytes(); }

  void* data() const { return memory_.data(); }
  size_t bytes() const { return memory_.bytes(); }
  bool leased() const override { return leases_ > 0; }

 private:
  friend class PageLease;

  Buffer memory_;
  PageUsage& usage_;
  int leases_ = 0;
};

/// A hold on a memory page, which makes the page count as active.
class PageLease {
 public:
  PageLease() = default;
  explicit PageLease(const std::shared_ptr<Page>& page) : page_(std::static_pointer_cast<MemoryPage>(page)) {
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

  const std::shared_ptr<MemoryPage>& page() const { return page_; }

 private:
  std::shared_ptr<MemoryPage> page_;
};

}  // namespace treadle
