#pragma once

#include <memory>
#include <string>

#include "text/reply/markers.h"
#include "text/reply/tool_format.h"
#include "text/reply/tools.h"

namespace treadle {

/// Reads the body of one call a byte at a time, and writes its arguments as a JSON object. It writes nothing
/// until the text is clearly a call.
class CallBody {
 public:
  /// `name` is empty if the body holds it. The format and the tools must outlive the reader.
  static std::unique_ptr<CallBody> make(const ToolFormat& format, const std::vector<Tool>& tools,
                                        std::string name);
  virtual ~CallBody() = default;

  virtual Read push(char byte, std::string& json) = 0;
  /// Completes the arguments of a model that left out only closing markup; false if more is missing.
  virtual bool finish(std::string& /*json*/) { return false; }
  /// Known once something has been written.
  const std::string& name() const { return name_; }

 protected:
  std::string name_;
};

}  // namespace treadle
