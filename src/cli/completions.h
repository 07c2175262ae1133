#pragma once

#include <string>
#include <string_view>
#include <vector>

// A shell runs `treadle --complete WORD...`, where the last word is the one being typed, and gets a line for
// each candidate: the word, a tab and its help. The candidates thus come from the flags that are parsed.

namespace treadle {

constexpr std::string_view kComplete = "--complete";

/// Prints the candidate if it starts with what was typed.
void offer(std::string_view typed, std::string_view candidate, std::string_view help = {});
/// Offers the values of a flag, given its declaration and its help.
void offer_values(std::string_view typed, std::string_view declaration, std::string_view help);

std::vector<std::string> cached_model_ids();

}  // namespace treadle
