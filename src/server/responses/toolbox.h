#pragma once

#include <map>

#include "server/call.h"

namespace treadle {

/// A request's tools as the plain functions that templates know. A namespace becomes a prefix of its tools'
/// names, and a custom tool becomes a function of one string, `input`.
class Toolbox {
 public:
  /// How the client knows a function.
  struct Origin {
    std::string name;
    std::string group;  ///< Its namespace, if any.
    bool is_custom = false;

    bool operator==(const Origin&) const = default;
  };

  /// A tool that is there already keeps its place and takes the new definition.
  void add(const Call& call, const Field& tools);

  const Json& functions() const { return functions_; }
  /// A name that the model made up stands for itself.
  Origin origin_of(const std::string& function) const;
  /// The function for an object with `name` and perhaps `namespace`, such as a past call.
  static std::string function_for(const Field& reference);

 private:
  void add_one(const Field& tool, const std::string& group, std::string description);

  Json functions_ = Json::array();
  std::map<std::string, std::pair<Origin, size_t>> known_;  // With the place among the functions.
};

/// Draws a custom tool's input out of its function's arguments while they grow.
class CustomInput {
 public:
  static std::string arguments_for(std::string_view input);

  /// Takes all of the arguments so far, and gives what is new of the input.
  std::string advance(std::string_view arguments);
  /// Of complete arguments. If the model chose another key than `input`, a lone string will do.
  static std::string whole(const std::string& arguments);

 private:
  size_t read_ = 0;  // 0 until the string has begun.
};

}  // namespace treadle
