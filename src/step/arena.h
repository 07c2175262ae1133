#pragma once

#include <vector>

#include "backend/backend.h"

namespace treadle {

/// Scratch memory that is taken and given back like a stack. It grows to the largest step seen and then
/// allocates nothing more.
class Arena {
 public:
  /// Gives back, at its end, everything taken during its life.
  class Scope {
   public:
    explicit Scope(Arena& arena) : arena_(arena), start_(arena.used_) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { arena_.used_ = start_; }

   private:
    Arena& arena_;
    size_t start_;
  };

  explicit Arena(Backend& backend) : backend_(backend) {}

  Tensor take(int rows, int cols, DType dtype);
  /// Whether the next `reset` will move the memory, and so outdate recorded addresses.
  bool must_move() const { return !overflow_.empty(); }
  /// Gives everything back.
  void reset();

 private:
  struct Block {
    size_t start;
    Buffer memory;
  };

  Backend& backend_;
  Buffer main_;
  std::vector<Block> overflow_;  ///< What did not fit in this step; `reset` merges it into the main buffer.
  size_t used_ = 0;
  size_t high_water_ = 0;
};

}  // namespace treadle
