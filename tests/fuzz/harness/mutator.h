#pragma once

#include <optional>
#include <random>

#include "fuzz/harness/target.h"

namespace treadle::fuzz {

/// Makes small changes to a target's inputs. They depend on the random numbers alone.
class Mutator {
 public:
  using Random = std::minstd_rand;

  explicit Mutator(const Target& target);

  /// Changes values and members, since nearly any change to its bytes would leave a document unreadable.
  /// Empty unless the input is a JSON object or array.
  std::optional<std::string> change_document(std::string_view input, Random& random) const;
  std::string change_bytes(std::string input, Random& random) const;

 private:
  void learn(const Json& value);
  void change(Json& value, Random& random) const;
  void change_members(Json& object, Random& random) const;
  void change_items(Json::Array& items, Random& random) const;
  Json any_value(Random& random) const;

  std::vector<std::string> words_;
  Json::Array extremes_;
  std::vector<Json::Member> members_;  ///< Of the seeds, at any depth.
};

}  // namespace treadle::fuzz
