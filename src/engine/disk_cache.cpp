#include "engine/disk_cache.h"

#include <algorithm>
#include <filesystem>
#include <random>

#include "core/error.h"
#include "core/log.h"

namespace treadle {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".treadle-kv";
// Copying so much out of the back end delays a step by a millisecond or two.
constexpr size_t kBytesPerWrite = 4 << 20;
// A temporary file that has not grown for so long was left by a crash.
constexpr std::chrono::minutes kAbandoned{10};

}  // namespace

/// One file, which is deleted when the tree lets go of its last page.
struct DiskCache::Entry {
  Entry(DiskCache& cache, std::string file, uint64_t size, bool exists)
      : owner(cache), generation(cache.generation_), path(std::move(file)), bytes(size), written(exists) {
    owner.bytes_ += bytes;
  }
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;
  ~Entry() {
    if (generation != owner.generation_) return;
    owner.bytes_ -= bytes;
    std::remove(path.c_str());
  }

  DiskCache& owner;
  uint64_t generation;
  std::string path;
  uint64_t bytes;
  bool written;
};

struct DiskCache::FilePage : Page {
  std::shared_ptr<Entry> entry;
  uint64_t offset = 0;
};

DiskCache::DiskCache(Backend& backend, const CacheLayout& layout, DiskSettings settings)
    : backend_(backend), layout_(layout), settings_(std::move(settings)), tree_(layout) {
  std::error_code error;
  // The files hold the prompts, so a folder that we make is the user's alone.
  if (fs::create_directories(settings_.folder, error))
    fs::permissions(settings_.folder, fs::perms::owner_all, error);
  if (error) fail("cannot use {} as the cache folder: {}", settings_.folder, error.message());
  File::create(StagedPath::file(fmt::format("{}/test{}", settings_.folder, kExtension)).path());
  scan();
}

DiskCache::~DiskCache() {
  while (writing()) write_some(true);
  forget();
}

void DiskCache::forget() {
  ++generation_;
  bytes_ = 0;
  tree_.clear();
  foreign_.clear();
}

void DiskCache::scan() {
  while (writing()) write_some(true);
  forget();
  std::vector<std::tuple<fs::file_time_type, std::string, uint64_t>> files;
  std::error_code error;
  for (const fs::directory_entry& file : fs::directory_iterator(settings_.folder, error)) {
    const std::string name = file.path().filename();
    const fs::file_time_type time = file.last_write_time(error);
    if (error || !file.is_regular_file(error)) continue;
    if (name.ends_with(kExtension)) files.emplace_back(time, file.path(), file.file_size(error));
    const bool temporary = name.find(fmt::format("{}.partial-", kExtension)) != std::string::npos;
    if (temporary && fs::file_time_type::clock::now() - time > kAbandoned) fs::remove(file, error);
  }
  std::ranges::sort(files);
  for (const auto& [time, path, bytes] : files) adopt(path, bytes);
  trim();
}

void DiskCache::adopt(const std::string& path, uint64_t bytes) {
  const auto entry = std::make_shared<Entry>(*this, path, bytes, true);
  CacheFileHeader header;
  try {
    header = read_cache_header(path);
  } catch (const std::exception&) {
    header = {};  // Damaged or newer, it is no use to us but may be to another, so it goes only for room.
  }
  if (header.identity.pages != settings_.identity.pages || !header.fits(layout_))
    return foreign_.push_back(entry);
  const std::vector<uint64_t> offsets = item_offsets(header, bytes);
  std::vector<PlacedPage> pages;
  for (size_t index = 0; index < offsets.size(); ++index) {
    const auto page = std::make_shared<FilePage>();
    page->entry = entry;
    page->offset = offsets[index];
    pages.push_back({header.items[index].place, page});
  }
  tree_.insert(header.key, make_blocks(layout_, header.tokens, pages));
}

bool DiskCache::read(const Page& page, const MemoryPage& target) {
  const auto& stored = static_cast<const FilePage&>(page);
  const Entry& entry = *stored.entry;
  while (!entry.written && writing()) write_some(true);
  std::vector<uint8_t> bytes(target.bytes());
  std::error_code ignored;
  try {
    read_cache_item(entry.path, stored.offset, bytes);
  } catch (const Error& error) {
    if (entry.written && path_exists(entry.path)) warn("dropping a cache file: {}", error.what());
    fs::remove(entry.path, ignored);
    scan();
    return false;
  }
  fs::last_write_time(entry.path, fs::file_time_type::clock::now(),
                      ignored);  // Its age, for after a restart.
  backend_.upload(target.data(), bytes.data(), bytes.size());
  return true;
}

void DiskCache::store(const std::string& key, std::span<const CacheBlock> blocks) {
  // Of a sequence that is larger than the whole tier, the start is the most useful part.
  size_t bytes = 0;
  std::vector<PlacedPage> pages = pages_of(blocks);
  const auto excess = std::ranges::find_if(pages, [&](const PlacedPage& one) {
    return (bytes += one.place.bytes(layout_) + 1024) > settings_.limit;
  });
  if (excess != pages.end()) pages = pages_of(blocks = blocks.first(excess->place.block));

  // Windows go stale long before the pages under them do, so they get a file of their own.
  const auto windows = std::ranges::stable_partition(
      pages, [&](const PlacedPage& one) { return !one.place.is_window(layout_); });
  const std::vector<int32_t> tokens = tokens_of(blocks);
  queue_file(key, tokens, {pages.begin(), windows.begin()});
  queue_file(key, tokens, windows);
  trim();
}

void DiskCache::queue_file(const std::string& key, const std::vector<int32_t>& tokens,
                           std::span<const PlacedPage> pages) {
  if (pages.empty()) return;
  std::vector<PlacedPage> offered;
  for (const PlacedPage& one : pages) offered.push_back({one.place, std::make_shared<FilePage>()});
  tree_.insert(key, make_blocks(layout_, tokens, offered));

  // The tree has kept just those that it lacked.
  PendingFile file{.header = {.identity = settings_.identity, .key = key, .tokens = tokens}};
  std::vector<FilePage*> kept;
  for (size_t index = 0; index < pages.size(); ++index) {
    if (offered[index].page.use_count() == 1) continue;
    kept.push_back(static_cast<FilePage*>(offered[index].page.get()));
    file.header.items.push_back({pages[index].place, pages[index].place.bytes(layout_)});
    file.pages.emplace_back(pages[index].page);
  }
  if (kept.empty()) return;
  std::random_device entropy;
  const std::string path =
      fmt::format("{}/{:08x}{:08x}{}", settings_.folder, entropy(), entropy(), kExtension);
  file.entry = std::make_shared<Entry>(*this, path, file.header.file_bytes(), false);
  const std::vector<uint64_t> offsets = item_offsets(file.header, file.entry->bytes);
  for (size_t index = 0; index < kept.size(); ++index) {
    kept[index]->entry = file.entry;
    kept[index]->offset = offsets[index];
  }
  queue_.push_back(std::move(file));
}

void DiskCache::write_some(bool wait) {
  if (!wait && last_write_.valid() &&
      last_write_.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
    return;
  try {
    finish_last_write();
    if (!writing()) return;
    PendingFile& file = queue_.front();
    std::vector<std::vector<uint8_t>> copies;
    for (size_t bytes = 0; bytes < kBytesPerWrite && !file.pages.empty(); file.pages.pop_front()) {
      const MemoryPage& page = *file.pages.front().page();
      backend_.download(copies.emplace_back(page.bytes()).data(), page.data(), page.bytes());
      bytes += page.bytes();
    }
    last_write_ =
        std::async(std::launch::async, [&file, copies = std::move(copies), last = file.pages.empty()] {
          if (!file.writer) file.writer = std::make_unique<CacheFileWriter>(file.entry->path, file.header);
          for (const std::vector<uint8_t>& copy : copies) file.writer->append(copy);
          if (last) file.writer->commit(false);
        });
  } catch (...) {
    if (!std::exchange(warned_, true))
      warn("the disk cache cannot store everything: {}", current_error().what());
    queue_.pop_front();
  }
}

void DiskCache::finish_last_write() {
  if (!last_write_.valid()) return;
  last_write_.get();
  if (!queue_.front().pages.empty()) return;
  queue_.front().entry->written = true;
  queue_.pop_front();
  ++files_written_;
}

void DiskCache::trim() {
  while (bytes_ > settings_.limit && !foreign_.empty()) foreign_.pop_front();
  while (bytes_ > settings_.limit && tree_.evict()) {
    // A queued file counts until it is written, so one that has lost its pages is seen off at once.
    while (std::ranges::any_of(queue_, [](const PendingFile& file) { return file.entry.use_count() == 1; }))
      write_some(true);
  }
}

void DiskCache::clear() {
  while (writing()) write_some(true);
  tree_.clear();
}

}  // namespace treadle
