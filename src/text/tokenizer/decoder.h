#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/field.h"

namespace treadle::tokenizer {

/// The "decoder" of tokenizer.json, recast as a function of one token so that text can be streamed.
/// A decoder that would need to see later tokens is refused.
class Decoder {
 public:
  using Step = std::function<void(std::string& token, bool opens_text)>;

  explicit Decoder(const Field& component);

  std::string bytes_of(std::string_view token, bool opens_text) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace treadle::tokenizer
