#pragma once

#include <array>

#include "text/chat_survey.h"

namespace treadle {

/// The turns in which one template shows the parts {"type": "image"} and {"type": "audio"}.
class MediaPlaces {
 public:
  MediaPlaces(const ProbeRenderer& render, const ChatRepairs& repairs);

  /// Moves media that the template would lose, from instructions and tools' results to the user's next turn.
  /// They keep their order. Throws for those that have no place. The messages have passed `check_messages`.
  Json place(Json messages) const;

 private:
  struct Turns {
    bool user = false;
    bool assistant = false;
    bool first_instruction = false;
    bool later_instruction = false;
    bool result = false;
  };

  static Turns survey(std::string_view type, const ProbeRenderer& render, const ChatRepairs& repairs);
  bool shows_all_media(const Json& message, size_t index) const;

  std::array<Turns, 2> turns_;  ///< For images and for audio.
  bool user_may_follow_result_;
};

}  // namespace treadle
