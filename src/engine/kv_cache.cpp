#include "engine/kv_cache.h"

#include <algorithm>

#include "core/arithmetic.h"
#include "core/error.h"

namespace treadle {
namespace {

// Reading so much between two steps delays running streams by some tens of milliseconds.
constexpr size_t kRestoredBytesPerStep = 64 << 20;
// Encoded items save more work a byte than keys and values do, so they stay while they take at most a
// quarter.
constexpr size_t kItemShare = 4;

}  // namespace

void KvCache::open_disk(DiskSettings settings) {
  disk_.emplace(backend_, layout_, std::move(settings));
  scrub_new_pages();
}

void KvCache::host(const KvCache* guest, std::function<void()> evict_guest) {
  guest_ = guest;
  evict_guest_ = std::move(evict_guest);
}

int KvCache::resume(SequenceCache& sequence, const std::string& key, std::span<const int32_t> tokens,
                    const Cuts& cuts) {
  const PrefixTree::Match match = tree_.match(key, tokens, cuts);
  sequence.adopt(match.blocks);
  if (!disk_) return match.shared;
  const PrefixTree::Match stored = disk_->match(key, tokens, cuts);
  if (stored.length > match.length) sequence.restore_ = {tokens_of(stored.blocks), pages_of(stored.blocks)};
  return std::max(match.shared, stored.shared);
}

void KvCache::restore(SequenceCache& sequence, const std::string& key) {
  if (!sequence.restore_ || !disk_) return;
  auto& [tokens, pages, leases] = *sequence.restore_;
  for (size_t bytes = 0; leases.size() < pages.size();) {
    if (bytes >= kRestoredBytesPerStep) return;
    auto& [place, page] = pages[leases.size()];
    const bool may_be_held =
        place.group != PagePlace::kSnapshot && place.block < sequence.length_ / kPageTokens;
    std::shared_ptr<MemoryPage> copy =
        may_be_held ? sequence.leases_[place.group][place.block].page() : nullptr;
    if (!copy) {
      copy = find_room(place.bytes(layout_));
      if (!copy || !disk_->read(*page, *copy)) return sequence.restore_.reset();
      bytes += copy->bytes();
    }
    page = copy;
    leases.emplace_back(copy);
  }
  const std::vector<CacheBlock> blocks = make_blocks(layout_, tokens, pages);
  sequence.adopt(blocks);
  tree_.insert(key, blocks);
  ++disk_hits_;
}

bool KvCache::reserve(SequenceCache& sequence, int rows) {
  const bool borrowing = sequence.borrowed_tail_ || sequence.borrowed_state_;
  if (layout_.state_bytes() > 0 && (sequence.borrowed_state_ || sequence.state() == nullptr)) {
    std::shared_ptr<MemoryPage> state = new_page(layout_.state_bytes(), sequence.state());
    if (!state) return false;
    sequence.state_ = PageLease(state);
    sequence.borrowed_state_ = false;
  }
  const std::vector<CacheGroup>& groups = layout_.groups();
  const size_t needed = divide_up(sequence.length_ + rows, kPageTokens);
  for (size_t group = 0; group < groups.size(); ++group) {
    const size_t held = group < sequence.leases_.size() ? sequence.leases_[group].size() : 0;
    const size_t tail = sequence.length_ / kPageTokens;
    for (size_t index = sequence.borrowed_tail_ ? tail : held; index < needed; ++index) {
      const void* contents = index == tail && index < held ? sequence.tables_[group][index] : nullptr;
      std::shared_ptr<MemoryPage> page =
          new_page(groups[group].bytes_of_page(static_cast<int>(index)), contents);
      if (!page) return false;
      sequence.set_page(group, index, page);
    }
  }
  sequence.borrowed_tail_ = false;
  if (borrowing) trim();
  return true;
}

void KvCache::commit(SequenceCache& sequence, int rows) {
  const int before = std::exchange(sequence.length_, sequence.length_ + rows);
  for (size_t group = 0; group < layout_.groups().size(); ++group) {
    const CacheGroup& shape = layout_.groups()[group];
    for (int index = shape.window_start(before); index < shape.window_start(sequence.length_); ++index) {
      if (!shape.needs_page(index, sequence.length_)) sequence.set_page(group, index, nullptr);
    }
  }
  trim();
}

void KvCache::publish(const SequenceCache& sequence, const std::string& key, std::span<const int32_t> tokens,
                      Milestone milestone) {
  if (sequence.length_ == 0 || (limits_.cached == 0 && !disk_)) return;
  std::vector<CacheBlock> blocks = make_blocks(layout_, tokens.first(sequence.length_), {});
  for (size_t index = 0; index < blocks.size(); ++index) {
    for (size_t group = 0; group < layout_.groups().size(); ++group) {
      const auto& page = sequence.leases_[group][index].page();
      const bool offered = page && (milestone != Milestone::none || layout_.groups()[group].window == 0);
      if (offered) blocks[index].parts[group] = {page, static_cast<int>(blocks[index].tokens.size())};
    }
  }
  if (layout_.state_bytes() > 0 && milestone != Milestone::none) {
    // At its end a sequence can give its state away. A snapshot for which there is no room is just skipped.
    auto snapshot = milestone == Milestone::end ? sequence.state_.page()
                                                : new_page(layout_.state_bytes(), sequence.state());
    if (snapshot)
      blocks.back().snapshots[static_cast<int>(blocks.back().tokens.size())] = std::move(snapshot);
  }
  tree_.insert(key, blocks);
  if (disk_ && milestone != Milestone::none) disk_->store(key, blocks);
  blocks.clear();
  trim();
}

void KvCache::save(const std::string& path, CacheFileHeader header) {
  const PrefixTree::Match match = tree_.match(header.key, header.tokens);
  if (match.length < std::ssize(header.tokens)) {
    fail(ErrorKind::out_of_memory, "the prompt's cache does not fit the cache limit, so {} was not written",
         path);
  }
  const std::vector<PlacedPage> pages = pages_of(match.blocks);
  for (const PlacedPage& one : pages) header.items.push_back({one.place, one.place.bytes(layout_)});
  CacheFileWriter writer(path, header);
  for (const PlacedPage& one : pages) {
    const auto& page = static_cast<const MemoryPage&>(*one.page);
    std::vector<uint8_t> bytes(page.bytes());
    backend_.download(bytes.data(), page.data(), bytes.size());
    writer.append(bytes);
  }
  writer.commit(true);
}

void KvCache::load(const std::string& path, const CacheFileHeader& header) {
  if (!header.fits(layout_)) fail("{} does not fit this model's cache; make it again", path);
  const std::vector<uint64_t> offsets = item_offsets(header, File::open(path).size());
  std::vector<PlacedPage> pages;
  std::vector<PageLease> leases;
  for (size_t index = 0; index < offsets.size(); ++index) {
    const std::shared_ptr<MemoryPage> page = find_room(header.items[index].bytes);
    if (!page) fail(ErrorKind::out_of_memory, "{} does not fit the memory limit; raise it", path);
    std::vector<uint8_t> bytes(page->bytes());
    read_cache_item(path, offsets[index], bytes);
    backend_.upload(page->data(), bytes.data(), bytes.size());
    pages.push_back({header.items[index].place, page});
    leases.emplace_back(page);
  }
  tree_.insert(header.key, make_blocks(layout_, header.tokens, pages));
}

void KvCache::write_some(bool wait) {
  if (!disk_ || !disk_->writing()) return;
  disk_->write_some(wait);
  trim();
}

void KvCache::clear_memory() {
  tree_.clear();
  items_ = {};
  evict_guest();
}

void KvCache::clear() {
  if (disk_) disk_->clear();
  clear_memory();
}

void KvCache::release(SequenceCache& sequence) {
  sequence = {};
  trim();
}

void KvCache::make_room(size_t bytes) {
  while (backend_.allocated_bytes() + bytes > limits_.total && evict()) {
  }
}

size_t KvCache::capacity() const {
  const size_t others = std::max(limits_.fixed, backend_.allocated_bytes() - usage_.total - guest_bytes());
  return limits_.total > others ? limits_.total - others : 0;
}

void KvCache::set_limits(const MemoryLimits& limits) {
  limits_ = limits;
  trim();
  if (usage_.total + guest_bytes() > capacity() || cached_bytes() > limits_.cached) evict_guest();
}

std::shared_ptr<MemoryPage> KvCache::new_page(size_t bytes, const void* contents) {
  std::shared_ptr<MemoryPage> page = find_room(bytes);
  if (page && contents != nullptr) backend_.copy(page->data(), contents, bytes);
  if (page && contents == nullptr && scrub_)
    backend_.upload(page->data(), std::vector<uint8_t>(bytes).data(), bytes);
  return page;
}

std::shared_ptr<MemoryPage> KvCache::find_room(size_t bytes) {
  while (usage_.active + bytes > capacity() && writing()) write_some(true);  // Queued pages count as active.
  if (usage_.active + bytes > capacity()) return nullptr;
  do {
    if (usage_.total + guest_bytes() + bytes > capacity()) continue;
    try {
      return std::make_shared<MemoryPage>(backend_.allocate(bytes), usage_);
    } catch (const Error& error) {
      // Another program may have taken memory that the budget counted on.
      if (error.kind() != ErrorKind::out_of_memory) throw;
    }
  } while (evict() || evict_guest());
  return nullptr;
}

bool KvCache::evict() {
  if (usage_.cached() == 0) return false;
  const bool items_first = items_.bytes() > usage_.cached() / kItemShare;
  if (!(items_first && items_.evict()) && !tree_.evict() && !items_.evict()) return false;
  ++evictions_;
  return true;
}

bool KvCache::evict_guest() {
  if (guest_bytes() == 0) return false;
  evict_guest_();
  return true;
}

void KvCache::trim() {
  while ((usage_.cached() > limits_.cached || usage_.total > capacity()) && evict()) {
  }
}

}  // namespace treadle
