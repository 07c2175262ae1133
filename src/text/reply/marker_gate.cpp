#include "text/reply/marker_gate.h"

#include "text/reply/markers.h"
#include "text/tokenizer.h"

namespace treadle {

MarkerGate::MarkerGate(std::string marker, bool leads_text, const Tokenizer& tokenizer)
    : marker_(std::move(marker)), leads_text_(leads_text) {
  const std::string_view whole = marker_;
  for (int32_t token = 0; token < tokenizer.size(); ++token) {
    const std::string_view bytes = tokenizer.bytes_of(token);
    if (bytes.find(whole.back()) == std::string_view::npos) continue;
    for (size_t needs = whole.size() - 1; needs > 0; --needs) {
      if (bytes.starts_with(whole.substr(needs)))
        crossings_.push_back({token, needs, bytes.substr(whole.size() - needs)});
    }
    const size_t at = bytes.find(whole);
    if (at != std::string_view::npos && (!leads_text || trimmed(bytes.substr(0, at)).empty()))
      crossings_.push_back({token, 0, bytes.substr(at + whole.size())});
  }
}

void MarkerGate::for_each_crossing(std::string_view text,
                                   FunctionRef<void(int32_t, std::string_view)> visit) const {
  for (const Crossing& crossing : crossings_) {
    if (text.ends_with(std::string_view(marker_).substr(0, crossing.needs)))
      visit(crossing.token, crossing.beyond);
  }
}

std::optional<std::string_view> MarkerGate::crossing(std::string_view text, int32_t token) const {
  std::optional<std::string_view> found;
  for_each_crossing(text, [&](int32_t some, std::string_view beyond) {
    if (some == token && !found) found = beyond;
  });
  return found;
}

}  // namespace treadle
