#include "text/tokenizer/post_processor.h"

#include <fmt/core.h>

#include <algorithm>

namespace treadle::tokenizer {
namespace {

/// The fields that hold the ids around a text.
struct Frame {
  std::vector<Field> before;
  std::vector<Field> after;
};

Frame read_template(const Field& step) {
  Frame frame;
  int texts = 0;
  for (const Field& part : step["single"].items()) {
    if (!part["Sequence"].is_null()) {
      ++texts;
      continue;
    }
    const Field ids = step["special_tokens"][part["SpecialToken"]["id"].string()]["ids"];
    for (size_t i = 0; i < ids.array().size(); ++i)
      (texts == 0 ? frame.before : frame.after).push_back(ids.item(i));
  }
  if (texts != 1) step["single"].reject("expected exactly one Sequence");
  return frame;
}

Field id_in_pair(const Field& pair) {
  if (pair.array().size() != 2) pair.reject("expected a token and its id");
  return pair.item(1);
}

Frame read_step(const Field& step) {
  const std::string& type = step.type();
  if (type == "ByteLevel") return {};  // it changes only offsets
  if (type == "TemplateProcessing") return read_template(step);
  if (type == "RobertaProcessing" || type == "BertProcessing") {
    return {{id_in_pair(step["cls"])}, {id_in_pair(step["sep"])}};
  }
  step.reject_type();
}

std::vector<int32_t> read_ids(const std::vector<Field>& fields, int32_t vocabulary_size) {
  std::vector<int32_t> ids;
  for (const Field& field : fields) {
    ids.push_back(field.count());
    if (ids.back() >= vocabulary_size) field.reject(fmt::format("no token has id {}", ids.back()));
  }
  return ids;
}

}  // namespace

PostProcessor::PostProcessor(const Field& component, int32_t vocabulary_size) {
  for (const Field& step : steps_of(component, "processors")) {
    const Frame frame = read_step(step);
    const std::vector<int32_t> before = read_ids(frame.before, vocabulary_size);
    const std::vector<int32_t> after = read_ids(frame.after, vocabulary_size);
    before_.insert(before_.begin(), before.begin(), before.end());
    after_.insert(after_.end(), after.begin(), after.end());
  }
}

void PostProcessor::add_special_tokens(std::vector<int32_t>& ids) const {
  const auto [missing, place] = std::ranges::mismatch(before_, ids);
  ids.insert(place, missing, before_.end());
  ids.insert(ids.end(), after_.begin(), after_.end());
}

}  // namespace treadle::tokenizer
