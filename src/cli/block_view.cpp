#include "cli/block_view.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "cli/terminal.h"

namespace treadle {
namespace {

constexpr std::string_view kOpenCell = "░░";
constexpr std::string_view kEraseBelow = "\033[J";

winsize terminal_size() {
  winsize size{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);  // NOLINT(cppcoreguidelines-pro-type-vararg)
  return size.ws_row > 0 && size.ws_col > 0 ? size : winsize{24, 80};
}

std::string text_of(const Model& model, std::span<const int32_t> block) {
  std::string text;
  for (auto next = block.begin(); next != block.end();) {
    const auto open = std::find(next, block.end(), -1);
    text += model.detokenize({next, open}, false);
    if (open != block.end()) text += kOpenCell;
    next = open == block.end() ? open : open + 1;
  }
  std::ranges::replace_if(
      text, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; }, ' ');
  return text;
}

std::vector<std::string> lines_of(std::string_view text, int width) {
  std::vector<std::string> lines;
  int characters = 0;
  for (const char byte : text) {
    const bool starts_character = (byte & 0xC0) != 0x80;
    if (starts_character && characters++ % width == 0) lines.emplace_back();
    if (!lines.empty()) lines.back() += byte;
  }
  return lines;
}

}  // namespace

bool BlockView::is_possible() {
  return isatty(STDOUT_FILENO) != 0;
}

void BlockView::show(std::span<const int32_t> block) {
  const winsize size = terminal_size();
  std::vector<std::string> lines = lines_of(text_of(model_, block), size.ws_col);
  lines.resize(std::min<size_t>(lines.size(), size.ws_row - 1));
  // A saved position would not survive scrolling, so room is made first. Wide characters must not wrap
  // either.
  std::string frame(kEraseBelow);
  for (size_t line = 0; line < lines.size(); ++line) frame += "\033D";
  for (size_t line = 0; line < lines.size(); ++line) frame += "\033M";
  frame += "\0337\033[?7l\033[2m";
  for (const std::string& line : lines) frame += "\r\n" + line;
  print(frame + "\033[0m\033[?7h\0338");
  on_screen_ = true;
}

void BlockView::erase() {
  if (std::exchange(on_screen_, false)) print(kEraseBelow);
}

}  // namespace treadle
