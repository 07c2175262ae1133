#include <gtest/gtest.h>

#include "server/access.h"
#include "server/api_error.h"
#include "server/fields.h"
#include "server/metrics.h"

namespace treadle {
namespace {

TEST(Http, DecodesOnlyWholeEscapes) {
  EXPECT_EQ(percent_decode("org%2Fname%2f"), "org/name/");
  EXPECT_EQ(percent_decode("%zz%2%-1 100%"), "%zz%2%-1 100%");
}

TEST(Http, FindsAParameterByItsWholeName) {
  const HttpRequest request{.query = "formats=a&&format&format=b%20c"};
  EXPECT_EQ(request.parameter("format"), "b c");
  EXPECT_EQ(request.parameter("form"), "");
}

TEST(Field, NamesTheWayToABadValue) {
  const Json body = Json::parse(R"({"a": [{"b": null}, {"b": "x"}]})");
  const std::vector<Field> items = Field(body)["a"].items();
  EXPECT_EQ(items[0]["b"]["c"].integer(), std::nullopt);
  try {
    items[1]["b"].integer();
    FAIL();
  } catch (const ApiError& error) {
    EXPECT_EQ(error.param, "a[1].b");
    EXPECT_STREQ(error.what(), "a[1].b must be a whole number, not a string");
  }
}

TEST(Access, OffLoopbackTakesAnyHostButOnlyItsOwnOrigin) {
  const Access access({}, false);
  const auto from = [](const char* origin) {
    return HttpRequest{.headers = {{"host", "box.example:8080"}, {"origin", origin}}};
  };
  EXPECT_NO_THROW(access.check_source(from("http://box.example:8080")));
  EXPECT_THROW(access.check_source(from("http://box.example:9090")), ApiError);
  EXPECT_THROW(Access({.hosts = {"other.example"}}, false).check_source(from("")), ApiError);
  EXPECT_NO_THROW(Access({.origins = {"*"}}, false).check_source(from("null")));
}

TEST(TokenTimes, GivesRatesOverTheFirstAndTheLatestTokens) {
  TokenTimes times;
  times.add(0);
  EXPECT_TRUE(times.first_rate(32).is_null());
  for (int i = 1; i <= 100; ++i) times.add(i * 0.25);
  for (int i = 1; i <= 31; ++i) times.add(25 + i);
  EXPECT_DOUBLE_EQ(times.first_rate(64).as_number(), 4);
  EXPECT_DOUBLE_EQ(times.last_rate(32).as_number(), 1);
  EXPECT_DOUBLE_EQ(times.last_rate(64).as_number(), 63.0 / (31 + 8));
}

}  // namespace
}  // namespace treadle
