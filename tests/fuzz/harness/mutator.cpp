#include "fuzz/harness/mutator.h"

#include "core/error.h"
#include "core/utf8.h"

namespace treadle::fuzz {
namespace {

using Random = Mutator::Random;

constexpr std::string_view kExtremes = R"([
    null, true, false, "", "é\u0000😀", [], {}, [[]], [null], [0], [-1], [""], 0, 1, 2, 3, 7, -1, 0.5, -0.0,
    63, 64, 65, 255, 256, 1000, 4096, 65536, 1000000, 268435456, 2147483647, 2147483648, -2147483648, 4294967296,
    1099511627776, 9223372036854775807, -9223372036854775808, 1e19, 1e-9, 1e-320, 1e39, 1e308, -1e308, NaN, Infinity])";

/// Of a larger object, such as a vocabulary, the members are all alike.
constexpr size_t kMostMembersLearnt = 100;

bool one_in(unsigned times, Random& random) {
  return random() % times == 0;
}

template <typename List>
auto& any_of(List& list, Random& random) {
  return list[random() % list.size()];
}

std::optional<Json> document_in(std::string_view input) {
  if (!input.starts_with('{') && !input.starts_with('[')) return std::nullopt;
  try {
    return Json::parse(input);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// Goes down from the root, so that a long list is chosen no more often than its neighbours.
Json& any_place(Json& value, Random& random) {
  if (one_in(4, random)) return value;
  if (value.is_array() && !value.as_array().empty())
    return any_place(any_of(value.as_array(), random), random);
  if (value.is_object() && !value.as_object().empty())
    return any_place(*value.find(any_of(value.as_object(), random).first), random);
  return value;
}

}  // namespace

Mutator::Mutator(const Target& target)
    : words_(target.words()), extremes_(Json::parse(kExtremes).as_array()) {
  for (const std::string& seed : target.seeds()) {
    if (const std::optional<Json> document = document_in(seed)) learn(*document);
  }
}

void Mutator::learn(const Json& value) {
  if (value.is_array()) {
    for (const Json& item : value.as_array()) learn(item);
  } else if (value.is_object() && value.as_object().size() <= kMostMembersLearnt) {
    for (const Json::Member& member : value.as_object()) {
      members_.push_back(member);
      learn(member.second);
    }
  }
}

std::optional<std::string> Mutator::change_document(std::string_view input, Random& random) const {
  std::optional<Json> document = document_in(input);
  if (!document) return std::nullopt;
  do {
    change(any_place(*document, random), random);
  } while (one_in(3, random));
  return document->dump();
}

void Mutator::change(Json& value, Random& random) const {
  const bool keeps_type = !one_in(8, random);
  if (keeps_type && value.is_object()) return change_members(value, random);
  if (keeps_type && value.is_array()) return change_items(value.as_array(), random);
  if (value.is_string() && one_in(2, random)) {
    value = repair_utf8(change_bytes(value.as_string(), random));
  } else if (value.is_integer() && one_in(3, random)) {
    const auto number = static_cast<uint64_t>(value.as_integer());
    const std::vector<uint64_t> neighbours = {number + 1, number - 1, number * 2, number / 2};
    value = any_of(neighbours, random);
  } else {
    value = any_value(random);
  }
}

void Mutator::change_members(Json& object, Random& random) const {
  if (!object.as_object().empty() && one_in(3, random)) {
    object.erase(std::string(any_of(object.as_object(), random).first));
  } else if (!members_.empty() && one_in(2, random)) {
    const auto& [key, value] = any_of(members_, random);
    object.set(key, value);
  } else {
    const std::string& key = any_of(words_, random);
    object.set(repair_utf8(key), any_value(random));
  }
}

void Mutator::change_items(Json::Array& items, Random& random) const {
  if (items.empty()) return items.push_back(any_value(random));
  const auto place = items.begin() + static_cast<ptrdiff_t>(random() % items.size());
  if (one_in(3, random)) {
    items.erase(place);
  } else {
    items.insert(place, one_in(3, random) ? any_value(random) : Json(any_of(items, random)));
  }
}

Json Mutator::any_value(Random& random) const {
  if (one_in(6, random)) return repair_utf8(any_of(words_, random));
  return !members_.empty() && one_in(5, random) ? any_of(members_, random).second : any_of(extremes_, random);
}

std::string Mutator::change_bytes(std::string input, Random& random) const {
  do {
    const size_t at = random() % (input.size() + 1);
    const size_t length = 1 + random() % 8;
    switch (random() % 6) {
      case 0:
        input.replace(at, 1, 1, static_cast<char>(random()));
        break;
      case 1:
        input.replace(at, length, length, one_in(2, random) ? '\0' : '\xFF');
        break;
      case 2:
        input.erase(at, one_in(8, random) ? std::string::npos : length);
        break;
      case 3:
        input.insert(at, input.substr(random() % (input.size() + 1), 4 * length));
        break;
      default:
        input.replace(at, length / 2, any_of(words_, random));
    }
  } while (one_in(2, random));
  return input;
}

}  // namespace treadle::fuzz
