#pragma once

#include "text/reply/call_body.h"
#include "treadle/event.h"

namespace treadle {

/// Reads a run of calls in one format, a byte at a time from its opener.
class CallParser {
 public:
  /// The format and the tools must outlive the parser.
  CallParser(const ToolFormat& format, const std::vector<Tool>& tools);

  /// Fills in what the byte adds to a call, except for the index and the id. The run is over unless the
  /// result is `more`.
  Read push(char byte, ToolCallDelta& delta);
  /// The text ends here, by the model's choice or not.
  void finish(bool is_deliberate, ToolCallDelta& delta);

  bool has_calls() const { return has_calls_; }
  /// The latest bytes, which have not been shown to belong to a call.
  const std::string& unclaimed() const { return unclaimed_; }

 private:
  enum class State : uint8_t { section, between, name, header, body, call_close };

  Read read(char byte, ToolCallDelta& delta);
  Read expect(char byte, std::string_view marker, State next);
  Read read_between(char byte, ToolCallDelta& delta);
  Read read_name(char byte, ToolCallDelta& delta);
  Read read_header(char byte);
  Read read_body(char byte, ToolCallDelta& delta);
  void enter(State state);

  const ToolFormat* format_;
  const std::vector<Tool>* tools_;
  State state_;
  std::string seen_;  ///< Of the marker that is expected, without white space.
  std::string name_;
  std::unique_ptr<CallBody> body_;
  std::string unclaimed_;
  bool in_call_ = false;  ///< The current call has been announced.
  bool has_calls_ = false;
};

/// Whether a name can stand outside quotes, where markup ends it.
bool is_plain_name(std::string_view name);

}  // namespace treadle
