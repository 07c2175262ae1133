#include "core/json.h"

#include <cmath>

#include "support/support.h"

namespace treadle {
namespace {

TEST(Json, KeysKeepTheirOrder) {
  const std::string text = R"({"z":1,"a":[true,null,-2.5,"é\n"],"m":{}})";
  EXPECT_EQ(Json::parse(text).dump(), text);
}

TEST(Json, TakesWhatPythonWrites) {
  const Json::Array values = Json::parse(R"([Infinity, -Infinity, NaN, 1e-05, "\ud83e\udd80"])").as_array();
  EXPECT_EQ(values[0].as_number(), INFINITY);
  EXPECT_EQ(values[1].as_number(), -INFINITY);
  EXPECT_TRUE(std::isnan(values[2].as_number()));
  EXPECT_EQ(values[3].as_number(), 1e-5);
  EXPECT_EQ(values[4].as_string(), "🦀");
}

TEST(Json, ErrorsNameTheSourceAndThePlace) {
  EXPECT_TRUE(fails_with([] { Json::parse("{\n\"a\": ,}", "config.json"); }, {"config.json", "2"}));
  for (const char* text : {"", "{", "[1,]", "{\"a\" 1}", "\"open", "1 2", "tru", "01x"}) {
    EXPECT_TRUE(fails_with([&] { Json::parse(text, "source"); }, {"source"})) << text;
  }
  EXPECT_TRUE(fails_with([] { Json::parse(std::string(1'000'000, '[')); }, {"nest"}));
}

TEST(Json, FindsKeysInALargeObject) {
  std::string text = "{";
  for (int key = 0; key < 250'000; ++key)
    text += "\"" + std::to_string(key) + "\":" + std::to_string(key) + ",";
  text.back() = '}';
  Json object = Json::parse(text);
  object.erase("5");
  EXPECT_EQ(object["249999"].as_integer(), 249'999);
  EXPECT_TRUE(object["5"].is_null());
}

}  // namespace
}  // namespace treadle
