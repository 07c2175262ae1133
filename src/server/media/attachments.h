#pragma once

#include "server/call.h"

namespace treadle {

/// Collects a request's images and sounds, from parts in the shapes of all three protocols.
class Attachments {
 public:
  /// The first parts stand for `stored`, in its order, and need no data of their own.
  explicit Attachments(const Call& call, std::vector<Media> stored = {});

  /// Fetches the bytes of an image or a sound, and returns the part that stands for it in a `Chat`. Returns
  /// null for a part of another type.
  Json add(const Field& part);

  /// The bytes of a sound that a field gives in base64 or by name. It counts towards the limits, but is not
  /// kept.
  std::string read_sound(const Field& field);

  const std::vector<Media>& media() const { return media_; }

 private:
  std::string read_part(const Field& part, const std::string& type) const;
  std::string read_base64_or_url(const std::string& text) const;
  std::string read_url(const std::string& url) const;
  void check_options(const Field& part) const;
  void count_bytes(size_t bytes);

  const Call& call_;
  double deadline_;
  std::vector<Media> media_;
  size_t parts_ = 0;
  size_t bytes_ = 0;
};

/// Reduces the media parts in a list to their types, for a conversation that is stored with its media.
void strip_media_parts(Json& parts);

/// Whether a body seems to name media on the web. This only chooses the thread that reads it.
bool mentions_web_media(const Json& body);

}  // namespace treadle
