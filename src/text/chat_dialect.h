#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>

#include "core/json.h"

namespace treadle {

/// The shapes of message that one chat template can read. Templates do not declare them, so they are found
/// by rendering short conversations and looking for their words in the result.
class ChatDialect {
 public:
  /// Gives nothing when the template fails. `tools` may be null.
  using Render = std::function<std::optional<std::string>(const Json& messages, const Json& tools)>;

  explicit ChatDialect(const Render& render);

  /// Changes the messages that the template would refuse, drop or garble. They have passed `check_messages`.
  Json adapt(const Json& messages) const;

 private:
  enum class Content : uint8_t { either, text, parts, one_part };
  enum class Arguments : uint8_t { either, object, text };

  using Probe = std::function<std::optional<std::string>(const Json&)>;

  static size_t content_slot(std::string_view role);
  void learn_content(std::string_view role, const Probe& render_content);
  void learn_calls(const Probe& probe);
  Json adapt_message(const Json& given, size_t index) const;
  void adapt_call(Json& function) const;

  std::array<Content, 4> content_{};  ///< For system, user, assistant and all other messages.
  Arguments arguments_ = Arguments::either;
  std::optional<Json> content_beside_calls_;  ///< For a tool call without content; nothing leaves it out.
  bool knows_developer_ = true;
};

}  // namespace treadle
