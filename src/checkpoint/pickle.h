#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

namespace treadle {

/// An object as a pickle describes it. Nothing is imported or called: a call is only written down.
struct PickledObject {
  enum class Kind : uint8_t {
    other,       ///< None, or a number that is not an int64.
    integer,     ///< Booleans too.
    text,        ///< Bytes too.
    sequence,    ///< A tuple or list of `items`.
    dictionary,  ///< `items` are keys and values in turn. An OrderedDict is one too.
    global,      ///< The name `text` in `module`.
    call,        ///< `items` are the function and its arguments.
    persistent,  ///< `items` is the id of something outside the pickle.
  };

  Kind kind = Kind::other;
  int64_t integer = 0;
  std::string_view text;
  std::string_view module;
  std::vector<const PickledObject*> items;  ///< They may form cycles.

  bool names(std::string_view its_module, std::string_view name) const {
    return kind == Kind::global && module == its_module && text == name;
  }
};

/// Reads a binary pickle in time and memory that are proportional to its length, and bounded. The state that
/// it would give to objects is dropped. `bytes` must outlive it.
class Pickle {
 public:
  explicit Pickle(std::string_view bytes);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickledObject& root() const { return *root_; }

 private:
  std::deque<PickledObject> objects_;
  const PickledObject* root_;
};

}  // namespace treadle
