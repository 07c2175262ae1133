#include "server/media/attachments.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "core/system.h"
#include "media/check.h"
#include "server/media/base64.h"
#include "server/media/download.h"
#include "server/media/folder.h"

namespace treadle {
namespace {

std::optional<Media::Kind> kind_of(const Json& part) {
  const std::string_view type = part["type"].is_string() ? std::string_view(part["type"].as_string()) : "";
  if (type == "image_url" || type == "input_image" || type == "image") return Media::Kind::image;
  if (type == "audio_url" || type == "input_audio") return Media::Kind::audio;
  return std::nullopt;
}

bool starts_like(std::string_view text, std::string_view lower_case) {
  return ascii_lower(text.substr(0, lower_case.size())) == lower_case;
}

bool is_web_url(std::string_view text) {
  return starts_like(text, "http://") || starts_like(text, "https://");
}

/// The type that it declares is of no account.
std::string read_data_url(std::string_view url) {
  const size_t comma = url.find(',');
  if (comma == std::string_view::npos || !ascii_lower(url.substr(0, comma)).ends_with(";base64")) {
    fail("a data URL must have the form data:TYPE;base64,DATA");
  }
  const std::string_view data = url.substr(comma + 1);
  return data.find('%') == std::string_view::npos ? decode_base64(data) : decode_base64(percent_decode(data));
}

[[noreturn]] void blame(const Field& field, const Error& error) {
  if (error.kind() != ErrorKind::invalid_input) throw Error(error);
  throw ApiError(400, fmt::format("{}: {}", field.name(), error.what()), field.name());
}

std::optional<std::string> path_in_file_url(const std::string& url) {
  if (!starts_like(url, "file:/")) return std::nullopt;
  const std::string_view start = starts_like(url, "file://localhost/") ? "file://localhost"
                                 : starts_like(url, "file://")         ? "file://"
                                                                       : "file:";
  return percent_decode(url.substr(start.size()));
}

}  // namespace

Attachments::Attachments(const Call& call, std::vector<Media> stored)
    : call_(call), deadline_(seconds_now() + call.settings().media.timeout), media_(std::move(stored)) {}

Json Attachments::add(const Field& part) {
  const std::optional<Media::Kind> kind = kind_of(part.json());
  if (!kind) return {};
  const ServerSettings& settings = call_.settings();
  try {
    check_media_count(++parts_, settings.load.media_limits);
    if (parts_ > media_.size()) {
      check_options(part);
      media_.push_back({*kind, std::make_shared<const std::string>(read_part(part, *part["type"].string()))});
    }
    Media& item = media_[parts_ - 1];
    item.name = part.name();
    check_headers(item.kind, *item.bytes, settings.load.media_limits);
    count_bytes(item.bytes->size());
  } catch (const Error& error) {
    blame(part, error);
  }
  return Json::object({{"type", kind == Media::Kind::image ? "image" : "audio"}});
}

std::string Attachments::read_sound(const Field& field) {
  try {
    check_media_count(++parts_, call_.settings().load.media_limits);
    std::string bytes = read_base64_or_url(*field.required().string());
    check_headers(Media::Kind::audio, bytes, call_.settings().load.media_limits);
    count_bytes(bytes.size());
    return bytes;
  } catch (const Error& error) {
    blame(field, error);
  }
}

void Attachments::count_bytes(size_t bytes) {
  bytes_ += bytes;
  if (const size_t limit = call_.settings().http.body_bytes; bytes_ > limit)
    fail("the request's media have more than {} bytes together (--max-body-size)", limit);
}

void Attachments::check_options(const Field& part) const {
  for (const Field& holder : {part, part["image_url"]}) {
    if (!holder.json().is_object()) continue;
    for (const char* name : {"min_pixels", "max_pixels", "resized_width", "resized_height"}) {
      if (holder[name])
        reject(holder[name].name(), "is not supported: the model's processor chooses the size");
    }
    if (holder["file_id"]) reject(holder["file_id"].name(), "is not supported: this server stores no files");
    const Field detail = holder["detail"];
    const std::string level = detail.string().value_or("auto");
    if (level == "low") {
      warn("request {}: {} is 'low', but the model's processor chooses the size", call_.id, detail.name());
    } else if (level != "auto" && level != "high" && level != "original") {
      reject(detail.name(), "must be auto, low, high or original, not '{}'", level);
    }
  }
}

std::string Attachments::read_part(const Field& part, const std::string& type) const {
  if (type == "image") {
    const Field source = part["source"];
    const std::string form = *source.required()["type"].required().string();
    if (form == "base64") return decode_base64(*source["data"].required().string());
    if (form != "url") reject(source["type"].name(), "must be base64 or url, not '{}'", form);
    return read_url(*source["url"].required().string());
  }
  if (type == "input_audio")
    return read_base64_or_url(*(part[type] ? part[type] : part)["data"].required().string());
  const Field url = part[type == "input_image" ? "image_url" : type];
  return read_url(*(url.json().is_object() ? url["url"] : url).required().string());
}

std::string Attachments::read_base64_or_url(const std::string& text) const {
  // As mlx-vlm does, this takes a URL or a file's name too. Base64 has neither of these signs.
  return text.find_first_of(":.") == std::string::npos ? decode_base64(text) : read_url(text);
}

std::string Attachments::read_url(const std::string& url) const {
  const MediaSources& sources = call_.settings().media;
  const MediaLimits& limits = call_.settings().load.media_limits;
  if (starts_like(url, "data:")) return read_data_url(url);
  if (is_web_url(url)) {
    if (sources.hosts.empty())
      fail("this server fetches no URLs without --media-hosts; send the data in base64");
    return download(url, {sources.hosts, limits, deadline_, [this] { return call_.exchange->over(); }});
  }
  const std::optional<std::string> path = path_in_file_url(url);
  if (!path && url.find("://") != std::string::npos) fail("a URL's scheme must be data, http, https or file");
  if (sources.folder.empty())
    fail("this server reads no files without --media-dir; send a data URL in base64");
  return read_within(sources.folder, path.value_or(url), limits);
}

void strip_media_parts(Json& parts) {
  if (!parts.is_array()) return;
  for (Json& part : parts.as_array()) {
    if (kind_of(part)) part = Json::object({{"type", part["type"]}});
  }
}

bool mentions_web_media(const Json& body) {
  if (body.is_string()) return is_web_url(body.as_string());
  if (body.is_array()) return std::ranges::any_of(body.as_array(), mentions_web_media);
  if (!body.is_object()) return false;
  return std::ranges::any_of(body.as_object(), [](const Json::Member& member) {
    const auto& [key, value] = member;
    const bool names_media = key.ends_with("url") || key == "data" || key.find("audio") != std::string::npos;
    return (names_media || !value.is_string()) && mentions_web_media(value);
  });
}

}  // namespace treadle
