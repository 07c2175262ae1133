#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace treadle {

/// Writes to standard output at once, and throws if that fails.
void print(std::string_view text);

/// Prints a reply as it comes, with a blank line between the reasoning, dim on a terminal, and the answer.
class ReplyPrinter {
 public:
  /// Otherwise the reasoning goes to standard error.
  explicit ReplyPrinter(bool reasoning_to_output) : reasoning_to_output_(reasoning_to_output) {}

  void print(std::string_view reasoning, std::string_view text);

 private:
  void print_reasoning(std::string_view text) const;

  bool reasoning_to_output_;
  bool in_reasoning_ = false;
};

std::string read_standard_input();

/// Progress on standard error: a bar that redraws itself on a terminal, and a line at each end elsewhere.
class ProgressBar {
 public:
  enum class Unit : uint8_t { bytes, items };

  explicit ProgressBar(Unit unit) : unit_(unit) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { erase(); }

  void update(std::string_view label, uint64_t done, uint64_t total);
  /// Clears the line if standard output shares the terminal; the next update draws the bar again.
  void make_way_for_output();

 private:
  void erase();

  Unit unit_;
  std::string label_;
  double drawn_at_ = 0;
  bool on_screen_ = false;
};

/// While one exists, SIGINT sets a flag instead of ending the process. A second signal still ends it.
class InterruptCatcher {
 public:
  /// With `also_termination`, SIGTERM and SIGHUP are caught too.
  explicit InterruptCatcher(bool also_termination = false);
  InterruptCatcher(const InterruptCatcher&) = delete;
  InterruptCatcher& operator=(const InterruptCatcher&) = delete;
  ~InterruptCatcher();

  bool caught() const;
};

}  // namespace treadle
