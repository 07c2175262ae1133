#pragma once

#include <cstdint>
#include <vector>

#include "text/tokenizer/field.h"

namespace treadle::tokenizer {

/// The "post_processor" of tokenizer.json. For a single text, that comes down to ids before and after it.
class PostProcessor {
 public:
  /// Every id that it adds must be below `vocabulary_size`.
  PostProcessor(const Field& component, int32_t vocabulary_size);

  /// Opening ids that the text already begins with are not added again.
  void add_special_tokens(std::vector<int32_t>& ids) const;

 private:
  std::vector<int32_t> before_;
  std::vector<int32_t> after_;
};

}  // namespace treadle::tokenizer
