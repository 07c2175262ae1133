#include "cli/terminal.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "core/file.h"
#include "core/line_endings.h"
#include "core/system.h"

namespace treadle {
namespace {

constexpr int kBarWidth = 24;
constexpr double kRedrawSeconds = 0.1;

std::atomic<bool> interrupted =
    false;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables): for a signal handler

void note_interrupt(int /*signal*/) {
  interrupted = true;
}

/// A signal that the parent ignores, as nohup does, stays ignored.
void catch_unless_ignored(int number) {
  struct sigaction action {};
  sigaction(number, nullptr, &action);
  if (action.sa_handler == SIG_IGN) return;
  action.sa_handler = note_interrupt;
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(number, &action, nullptr);
}

}  // namespace

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail(ErrorKind::unavailable, "cannot write to standard output: {}", std::strerror(errno));
  }
}

void ReplyPrinter::print(std::string_view reasoning, std::string_view text) {
  if (!reasoning.empty()) {
    print_reasoning(reasoning);
    in_reasoning_ = true;
  }
  if (!text.empty() && std::exchange(in_reasoning_, false)) print_reasoning("\n\n");
  treadle::print(text);
}

void ReplyPrinter::print_reasoning(std::string_view text) const {
  const bool is_terminal = isatty(reasoning_to_output_ ? STDOUT_FILENO : STDERR_FILENO) != 0;
  const std::string shown = is_terminal ? fmt::format("\033[2m{}\033[0m", text) : std::string(text);
  reasoning_to_output_ ? treadle::print(shown) : fmt::print(stderr, "{}", shown);
}

std::string read_standard_input() {
  std::string bytes;
  char block[1 << 16];
  while (const size_t count = std::fread(block, 1, sizeof block, stdin)) bytes.append(block, count);
  if (std::ferror(stdin) != 0) fail("cannot read standard input: {}", std::strerror(errno));
  return with_line_feeds(decode_text(bytes, "standard input"));
}

void ProgressBar::update(std::string_view label, uint64_t done, uint64_t total) {
  const bool is_new = label != label_;
  const bool finished = done >= total;
  const bool on_terminal = isatty(STDERR_FILENO) != 0;
  if (!is_new && !finished && (!on_terminal || (on_screen_ && seconds_now() - drawn_at_ < kRedrawSeconds)))
    return;
  label_ = label;
  drawn_at_ = seconds_now();

  const auto amount = [&](uint64_t count) {
    return unit_ == Unit::bytes ? format_bytes(count) : std::to_string(count);
  };
  const size_t filled = finished ? kBarWidth : done * kBarWidth / total;
  const std::string line = fmt::format("{} [{:<{}}] {} of {}", label, std::string(filled, '='), kBarWidth,
                                       amount(done), amount(total));
  std::fputs((on_terminal ? "\r\x1b[K" + line + (finished ? "\n" : "") : line + "\n").c_str(), stderr);
  on_screen_ = on_terminal && !finished;
}

void ProgressBar::make_way_for_output() {
  if (on_screen_ && isatty(STDOUT_FILENO) != 0) erase();
}

void ProgressBar::erase() {
  if (on_screen_) std::fputs("\r\x1b[K", stderr);
  on_screen_ = false;
}

InterruptCatcher::InterruptCatcher(bool also_termination) {
  interrupted = false;
  catch_unless_ignored(SIGINT);
  if (!also_termination) return;
  catch_unless_ignored(SIGTERM);
  catch_unless_ignored(SIGHUP);
}

InterruptCatcher::~InterruptCatcher() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    if (action.sa_handler == note_interrupt) std::signal(number, SIG_DFL);
  }
}

bool InterruptCatcher::caught() const {
  return interrupted;
}

}  // namespace treadle
