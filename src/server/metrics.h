#pragma once

#include <array>
#include <deque>
#include <span>

#include "core/json.h"
#include "server/model_pool.h"

namespace treadle {

/// When a reply's first and latest tokens came, for rates over windows of them.
class TokenTimes {
 public:
  static constexpr size_t kWidestWindow = 64;

  void add(double seconds);
  /// Tokens a second; null with fewer than two tokens.
  Json first_rate(size_t window) const;
  Json last_rate(size_t window) const;

 private:
  std::vector<double> first_;
  std::deque<double> last_;
};

struct RequestLabel {
  std::string endpoint;
  std::string model;
  bool stream = false;
};

struct RequestRecord {
  RequestLabel label;
  std::string backend;
  std::string tool_format;
  Usage usage;                     ///< Over all choices.
  double first_token_seconds = 0;  ///< From the request's arrival.
  double seconds = 0;
  double decode_rate = 0;
  TokenTimes token_times;  ///< Of the first choice.
  size_t peak_bytes = 0;
  bool cache_enabled = false;
  bool is_structured = false;
  std::string finish_reason;
  int images = 0;
  int clips = 0;
};

/// Figures about generating requests. It belongs to the I/O thread.
class Metrics {
 public:
  Metrics();

  void start(const RequestLabel& label);
  void complete(const RequestRecord& record);
  void fail(const RequestLabel& label, std::string_view error);

  /// mlx-vlm's `latest`, `recent` and `summary`.
  Json json() const;
  std::string prometheus(std::span<const ModelStatus> models) const;

 private:
  struct Histogram {
    static constexpr std::array kBounds = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,  0.25,
                                           0.5,   1.0,    2.5,   5.0,  10.0,  30.0, 60.0, 300.0};

    void add(double seconds);
    std::string text(std::string_view name, std::string_view help) const;

    std::array<uint64_t, kBounds.size()> at_most{};
    uint64_t count = 0;
    double sum = 0;
  };

  uint64_t in_flight() const { return started_ - failed_ - duration_.count; }

  double started_at_;
  uint64_t started_ = 0;
  uint64_t streamed_ = 0;
  uint64_t failed_ = 0;
  uint64_t prompt_tokens_ = 0;
  uint64_t cached_tokens_ = 0;
  uint64_t generated_tokens_ = 0;
  uint64_t draft_rounds_ = 0;
  uint64_t drafted_tokens_ = 0;
  uint64_t accepted_drafts_ = 0;
  double decode_seconds_ = 0;
  double decoded_tokens_ = 0;
  Histogram first_token_;
  Histogram per_token_;
  Histogram duration_;
  Json last_request_at_;
  Json last_error_;
  std::deque<Json> recent_;
};

/// Seconds since 1970.
double unix_time();

/// 0 if the divisor is.
double ratio(double dividend, double divisor);

}  // namespace treadle
