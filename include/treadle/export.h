#pragma once

// The shared library exports what is marked TREADLE_API, and nothing else.
#define TREADLE_API __attribute__((visibility("default")))
#define TREADLE_PRIVATE __attribute__((visibility("hidden")))
