#include "checkpoint/pickle.h"

#include <map>

#include "checkpoint/byte_reader.h"

namespace treadle {
namespace {

using Kind = PickledObject::Kind;
using Items = std::vector<const PickledObject*>;

/// Each makes at most one object. A tensor takes about thirty.
constexpr int kMostOpcodes = 1'000'000;

enum class Opcode : uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  bytes = 'B',
  short_bytes = 'C',
  real = 'G',
  int32 = 'J',
  uint8 = 'K',
  uint16 = 'M',
  none = 'N',
  persistent_id = 'Q',
  reduce = 'R',
  text = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  get = 'h',
  long_get = 'j',
  put = 'q',
  long_put = 'r',
  set_item = 's',
  tuple = 't',
  set_items = 'u',
  empty_dictionary = '}',
  protocol = 0x80,
  new_object = 0x81,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  yes = 0x88,
  no = 0x89,
  long_integer = 0x8a,
  short_text = 0x8c,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
};

class Machine {
 public:
  Machine(std::string_view bytes, std::deque<PickledObject>& objects)
      : input_(bytes, "its pickle"), objects_(objects) {}

  const PickledObject* run() {
    for (int count = 0; count < kMostOpcodes; ++count) {
      const auto opcode = input_.number<Opcode>();
      if (opcode == Opcode::stop) return top();
      step(opcode);
    }
    fail("its pickle has more than {} opcodes", kMostOpcodes);
  }

 private:
  void step(Opcode opcode) {
    switch (opcode) {
      case Opcode::protocol:
        return skip(1);
      case Opcode::frame:
        return skip(8);
      case Opcode::mark:
        return marks_.push_back(stack_.size());
      case Opcode::none:
        return push({});
      case Opcode::real:
        skip(8);
        return push({});
      case Opcode::yes:
        return push({Kind::integer, 1});
      case Opcode::no:
        return push({Kind::integer, 0});
      case Opcode::uint8:
        return push({Kind::integer, input_.number<uint8_t>()});
      case Opcode::uint16:
        return push({Kind::integer, input_.number<uint16_t>()});
      case Opcode::int32:
        return push({Kind::integer, input_.number<int32_t>()});
      case Opcode::long_integer:
        return push_long(input_.bytes(input_.number<uint8_t>()));
      case Opcode::text:
      case Opcode::bytes:
        return push({.kind = Kind::text, .text = input_.bytes(input_.number<uint32_t>())});
      case Opcode::short_text:
      case Opcode::short_bytes:
        return push({.kind = Kind::text, .text = input_.bytes(input_.number<uint8_t>())});
      case Opcode::empty_tuple:
      case Opcode::empty_list:
        return push({Kind::sequence});
      case Opcode::empty_dictionary:
        return push({Kind::dictionary});
      case Opcode::tuple:
        return push({.kind = Kind::sequence, .items = pop_to_mark()});
      case Opcode::tuple1:
        return push({.kind = Kind::sequence, .items = pop(1)});
      case Opcode::tuple2:
        return push({.kind = Kind::sequence, .items = pop(2)});
      case Opcode::tuple3:
        return push({.kind = Kind::sequence, .items = pop(3)});
      case Opcode::append:
        return extend(Kind::sequence, pop(1));
      case Opcode::appends:
        return extend(Kind::sequence, pop_to_mark());
      case Opcode::set_item:
        return extend(Kind::dictionary, pop(2));
      case Opcode::set_items:
        return extend(Kind::dictionary, pop_to_mark());
      case Opcode::put:
        return remember(input_.number<uint8_t>());
      case Opcode::long_put:
        return remember(input_.number<uint32_t>());
      case Opcode::memoize:
        return remember(memo_.size());
      case Opcode::get:
        return recall(input_.number<uint8_t>());
      case Opcode::long_get:
        return recall(input_.number<uint32_t>());
      case Opcode::global: {
        const std::string_view module = input_.line();
        return push({.kind = Kind::global, .text = input_.line(), .module = module});
      }
      case Opcode::stack_global: {
        const Items parts = pop(2);
        return push({.kind = Kind::global, .text = parts[1]->text, .module = parts[0]->text});
      }
      case Opcode::reduce:
      case Opcode::new_object:
        return push_call(pop(2));
      case Opcode::persistent_id:
        return push({.kind = Kind::persistent, .items = pop(1)});
      case Opcode::build:
        pop(1);
        return;
      default:
        fail("its pickle has the opcode {:#04x}, which no file of tensors needs", static_cast<int>(opcode));
    }
  }

  void skip(size_t bytes) { input_.bytes(bytes); }
  void push(PickledObject object) { stack_.push_back(&objects_.emplace_back(std::move(object))); }

  void push_long(std::string_view bytes) {
    if (bytes.size() > sizeof(int64_t)) return push({});
    int64_t value = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    push({Kind::integer, value});
  }

  void push_call(Items parts) {
    if (parts[0]->names("collections", "OrderedDict") && parts[1]->items.empty())
      return push({Kind::dictionary});
    push({.kind = Kind::call, .items = std::move(parts)});
  }

  /// The objects since the latest mark.
  size_t depth() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }
  void need(size_t count) const {
    if (depth() < count) fail("its pickle takes an object that it has not made");
  }
  PickledObject* top() const {
    need(1);
    return stack_.back();
  }

  Items pop(size_t count) {
    need(count);
    Items items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  Items pop_to_mark() {
    if (marks_.empty()) fail("its pickle closes a list that it has not opened");
    Items items = pop(depth());
    marks_.pop_back();
    return items;
  }

  void extend(Kind kind, const Items& items) {
    PickledObject& container = *top();
    if (container.kind == Kind::call) return;  // They would be part of its state.
    if (container.kind != kind || (kind == Kind::dictionary && items.size() % 2 != 0))
      fail("its pickle adds items to an object that cannot hold them");
    container.items.insert(container.items.end(), items.begin(), items.end());
  }

  void remember(size_t key) { memo_[key] = top(); }
  void recall(size_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) fail("its pickle refers to object {}, which it has not made", key);
    stack_.push_back(found->second);
  }

  ByteReader input_;
  std::deque<PickledObject>& objects_;
  std::vector<PickledObject*> stack_;
  std::vector<size_t> marks_;
  std::map<size_t, PickledObject*> memo_;
};

}  // namespace

Pickle::Pickle(std::string_view bytes) : root_(Machine(bytes, objects_).run()) {}

}  // namespace treadle
