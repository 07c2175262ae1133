#include "cli/line_reader.h"

#include <histedit.h>
#include <langinfo.h>
#include <unistd.h>

#include <clocale>
#include <cstdio>

#include "cli/terminal.h"
#include "core/error.h"
#include "core/utf8.h"

namespace treadle {
namespace {

constexpr int kHistoryLines = 1000;

const char* prompt(EditLine* /*editor*/) {
  return ">> ";
}

/// Neither byte of its mark occurs in UTF-8.
bool input_is_utf16() {
  const int first = std::ungetc(std::getchar(), stdin);
  return first == 0xFE || first == 0xFF;
}

}  // namespace

struct LineReader::Editor {
  std::unique_ptr<History, decltype(&history_end)> lines{history_init(), history_end};
  std::unique_ptr<EditLine, decltype(&el_end)> line{el_init("treadle", stdin, stdout, stderr), el_end};
  HistEvent event{};
  bool interrupted = false;

  static unsigned char drop_line(EditLine* editor, int /*key*/) {
    void* self = nullptr;
    el_get(editor, EL_CLIENTDATA, &self);
    static_cast<Editor*>(self)->interrupted = true;
    return CC_EOF;
  }

  /// As a signal, Ctrl-C would go unnoticed if it came while libedit was between two reads.
  void make_ctrl_c_a_key() {
    el_set(line.get(), EL_CLIENTDATA, this);
    el_set(line.get(), EL_SETTY, "-d", "-intr", nullptr);
    el_set(line.get(), EL_ADDFN, "drop-line", "Drop the line", drop_line);
    el_set(line.get(), EL_BIND, "^C", "drop-line", nullptr);
    el_set(line.get(), EL_BIND, "-a", "^C", "drop-line", nullptr);  // In vi's command mode.
  }

  std::optional<std::string> read() {
    const InterruptCatcher interrupt;
    interrupted = false;
    int count = 0;
    const char* text = el_gets(line.get(), &count);
    interrupted = text == nullptr && (interrupted || interrupt.caught());
    if (text == nullptr) {
      print("\n");
      return interrupted ? std::optional<std::string>("") : std::nullopt;
    }
    if (count > 1) history(lines.get(), &event, H_ENTER, text);
    return text;
  }
};

LineReader::LineReader() {
  if (isatty(STDIN_FILENO) == 0 || isatty(STDOUT_FILENO) == 0) return;
  // libedit drops whatever the locale cannot spell, and containers often set none.
  std::setlocale(LC_CTYPE, "");
  if (std::string_view(nl_langinfo(CODESET)) != "UTF-8") std::setlocale(LC_CTYPE, "C.UTF-8");
  editor_ = std::make_unique<Editor>();
  history(editor_->lines.get(), &editor_->event, H_SETSIZE, kHistoryLines);
  el_set(editor_->line.get(), EL_EDITOR, "emacs");
  el_set(editor_->line.get(), EL_PROMPT, prompt);
  el_set(editor_->line.get(), EL_HIST, history, editor_->lines.get());
  el_set(editor_->line.get(), EL_SIGNAL, 1);
  el_source(editor_->line.get(), nullptr);
  editor_->make_ctrl_c_a_key();
}

LineReader::~LineReader() = default;

bool LineReader::interrupted() const {
  return editor_ && editor_->interrupted;
}

std::optional<std::string> LineReader::read_plain() {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (++line_number_ == 1 && input_is_utf16()) decoded_.str(read_standard_input());
  std::string line;
  if (std::getline(decoded_, line)) return line;
  for (int byte = 0; !line.ends_with('\n') && (byte = std::getchar()) != EOF;)
    line += static_cast<char>(byte);
  if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
  if (valid_utf8_prefix(line) < line.size() || line.find('\0') != std::string::npos)
    fail("standard input: line {} is not UTF-8 text; save it as UTF-8", line_number_);
  return line.empty() ? std::nullopt : std::optional(line);
}

std::optional<std::string> LineReader::read() {
  std::optional<std::string> line = editor_ ? editor_->read() : read_plain();
  if (line) line->erase(line->find_last_not_of("\r\n") + 1);
  return line;
}

}  // namespace treadle
