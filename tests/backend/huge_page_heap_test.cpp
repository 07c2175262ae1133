#include "backend/huge_page_heap.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <span>
#include <vector>

namespace treadle {
namespace {

bool is_mapped(char* address) {
  unsigned char resident = 0;
  return mincore(address - reinterpret_cast<uintptr_t>(address) % getpagesize(), 1, &resident) == 0;
}

TEST(HugePageHeap, BlocksNeverOverlapAndAllPagesGoBack) {
  HugePageHeap heap;
  std::mt19937 random(1);
  std::vector<std::span<char>> blocks;
  std::vector<char*> addresses;
  const auto give_one_back = [&] {
    std::swap(blocks[random() % blocks.size()], blocks.back());
    const std::span<char> block = blocks.back();
    blocks.pop_back();
    EXPECT_EQ(std::memcmp(block.data(), block.data() + 1, block.size() - 1), 0);
    heap.give_back(block.data(), block.size());
  };
  for (int turn = 0; turn < 120; ++turn) {
    const size_t bytes = 256 * (1 + random() % 12000);
    auto* block = static_cast<char*>(heap.take(bytes));
    ASSERT_NE(block, nullptr);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % 256, 0U);
    for (const std::span<char> other : blocks) {
      EXPECT_TRUE(block + bytes <= other.data() || other.data() + other.size() <= block);
    }
    std::memset(block, turn + 1, bytes);
    blocks.emplace_back(block, bytes);
    addresses.push_back(block);
    if (turn % 2 == 1) give_one_back();
  }
  while (!blocks.empty()) give_one_back();
  EXPECT_EQ(std::ranges::count_if(addresses, is_mapped), 0);
}

TEST(HugePageHeap, LocksTheOldestPagesUpToItsLimit) {
  constexpr size_t kPage = size_t{2} << 20;
  HugePageHeap heap;
  void* first = heap.take(kPage);
  heap.lock_up_to(2 * kPage + 1);
  EXPECT_EQ(heap.locked_bytes(), kPage);
  void* second = heap.take(kPage + 256);
  void* third = heap.take(256);
  EXPECT_EQ(heap.locked_bytes(), 2 * kPage);
  heap.give_back(first, kPage);
  EXPECT_EQ(heap.locked_bytes(), 2 * kPage);
  heap.give_back(second, kPage + 256);
  EXPECT_EQ(heap.locked_bytes(), kPage);
  heap.lock_up_to(0);
  EXPECT_EQ(heap.locked_bytes(), 0);
  heap.give_back(third, 256);
}

}  // namespace
}  // namespace treadle
