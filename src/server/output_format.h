#pragma once

#include "server/fields.h"
#include "treadle/request.h"

namespace treadle {

/// From `response_format`, or from the field that another protocol or server has for the purpose.
OutputFormat read_output_format(const Field& body);

/// The name of the field that gave the format; empty if none did.
std::string output_format_field(const Field& body);

}  // namespace treadle
