#include "text/reply/reasoning_format.h"

#include "text/reply/markers.h"

namespace treadle {

std::optional<ReasoningFormat> ReasoningFormat::mentioned_in(std::string_view source) {
  const std::vector<ReasoningFormat> known = {
      {"<|inner_prefix|>", "<|inner_suffix|>"},
      {.open = "<|channel|>analysis<|message|>",
       .close = "<|end|>",
       .after_close = "<|start|>assistant",
       .answer_open = "<|channel|>final<|message|>",
       .silent = {"<|start|>assistant", "<|channel|>final<|message|>", "<|channel|>commentary<|message|>",
                  "<|channel|>final <|constrain|>json<|message|>", "<|channel|>final json<|message|>",
                  "<|channel|>final <|constrain|>JSON<|message|>", "<|end|>"}},
      {"<|channel>thought", "<channel|>"},
      {"<longcat_think>", "</longcat_think>"},
      {"[THINK]", "[/THINK]"},
      {.open = "<|START_THINKING|>",
       .close = "<|END_THINKING|>",
       .silent = {"<|START_RESPONSE|>", "<|END_RESPONSE|>", "<|START_TEXT|>", "<|END_TEXT|>"}},
      {.open = "Here are my reasoning steps:",
       .close = "[BEGIN FINAL RESPONSE]",
       .silent = {"[END FINAL RESPONSE]"}},
      {"◁think▷", "◁/think▷"},
  };
  for (const ReasoningFormat& format : known) {
    if (contains(source, format.open) && contains(source, format.close)) return format;
  }
  // Many templates name only one of these two.
  if (contains(source, "<think>") || contains(source, "</think>"))
    return ReasoningFormat{"<think>", "</think>"};
  return std::nullopt;
}

std::optional<ReasoningFormat> ReasoningFormat::between(std::string_view before, std::string_view after) {
  const auto is_tag = [](std::string_view text) {
    return text.find_last_of("<[") == 0 && text.find_first_of(">]") == text.size() - 1;
  };
  const size_t start = before.find_last_of("<[");
  if (start == std::string_view::npos) return std::nullopt;
  const std::string_view open = trimmed(before.substr(start));
  const std::string_view close = trimmed(after);
  if (!is_tag(open) || !is_tag(close)) return std::nullopt;
  return ReasoningFormat{std::string(open), std::string(close)};
}

}  // namespace treadle
