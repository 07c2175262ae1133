#pragma once

#include "cli/flags.h"
#include "cli/text_lines.h"
#include "core/error.h"
#include "core/function_ref.h"
#include "core/json.h"
#include "treadle/request.h"

namespace treadle {

/// A JSON Lines file of requests. A line is a string, or an object with `prompt` or `messages` and settings
/// of its own.
class PromptsFile {
 public:
  struct Entry {
    size_t line = 0;
    Json id;
    Request request;
  };

  /// Reads the file through once, and throws for whatever is wrong regardless of the model.
  explicit PromptsFile(const std::string& path);
  PromptsFile(const PromptsFile&) = delete;
  PromptsFile& operator=(const PromptsFile&) = delete;

  const std::string& name() const { return lines_.name(); }
  size_t size() const { return size_; }

  /// Gives `visit` each entry in turn, with the settings of `defaults` where it has none.
  void for_each(const Request& defaults, FunctionRef<void(Entry)> visit);
  /// An error as a fault of that line.
  Error error_at(size_t line, const Error& error) const;

 private:
  Entry parse(const std::string& line, const Request& defaults);
  void set(const std::string& key, const Json& value);

  TextLines lines_;
  size_t size_ = 0;
  Request request_;  ///< Of the line that is being parsed.
  Flags settings_;   ///< A key sets `request_` as the flag of the same name would.
};

}  // namespace treadle
