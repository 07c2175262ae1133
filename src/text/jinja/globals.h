#pragma once

#include "text/jinja/objects.h"

namespace treadle::jinja {

/// The function that Jinja or transformers offers every template under `name`, or else an undefined value.
Value find_global(const Value& name, NamespacePool& pool);

}  // namespace treadle::jinja
