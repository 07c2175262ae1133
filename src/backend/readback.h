#pragma once

#include <memory>
#include <span>
#include <vector>

namespace treadle {

/// A copy to the host that is queued among the ops. Its back end must outlive it.
class Readback {
 public:
  Readback() = default;
  Readback(const Readback&) = delete;
  Readback& operator=(const Readback&) = delete;
  virtual ~Readback() = default;

  virtual bool ready() const = 0;
  /// Waits for the copy, but not for work that was queued after it.
  virtual std::span<const std::byte> bytes() const = 0;
};

/// Values that are on their way to the host, in one or more copies.
template <typename T>
class Pending {
 public:
  void append(std::unique_ptr<Readback> part) { parts_.push_back(std::move(part)); }

  bool ready() const { return parts_.empty() || parts_.back()->ready(); }
  std::vector<T> get() const {
    std::vector<T> values;
    for (const auto& part : parts_) {
      const std::span<const std::byte> bytes = part->bytes();
      const auto* first = reinterpret_cast<const T*>(bytes.data());
      values.insert(values.end(), first, first + bytes.size() / sizeof(T));
    }
    return values;
  }

 private:
  std::vector<std::unique_ptr<Readback>> parts_;
};

}  // namespace treadle
