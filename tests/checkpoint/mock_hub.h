#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace treadle {

/// A Hugging Face hub on loopback that has one model and serves one connection at a time.
class MockHub {
 public:
  static constexpr const char* kId = "owner/model";

  struct Request {
    std::string target;
    std::string authorization;
    size_t range_start = 0;
  };

  struct Response {
    int status = 200;
    std::string headers;
    std::string body;
    /// Hangs up after this much of the body.
    std::optional<size_t> cut_after;
    /// Waits for the client to hang up instead.
    bool stall = false;
  };

  using Files = std::map<std::string, std::string>;
  using Tamper = std::function<void(const Request&, Response&)>;

  explicit MockHub(Files files);
  MockHub(const MockHub&) = delete;
  MockHub& operator=(const MockHub&) = delete;
  ~MockHub();

  const std::string& endpoint() const { return endpoint_; }
  std::string commit() const;
  /// The name of a file's blob.
  std::string hash_of(const std::string& name) const;

  /// Makes a new commit.
  void put(const std::string& name, const std::string& contents);
  /// Changes the responses to the next `times` requests whose target holds `part`.
  void tamper(std::string part, int times, Tamper change);
  /// The requests so far whose target holds `part`.
  std::vector<Request> requests(std::string_view part = "") const;

 private:
  void serve(int connection);
  Response answer(const Request& request) const;
  Response tree_page(size_t first) const;

  mutable std::recursive_mutex mutex_;
  Files files_;
  std::vector<Request> requests_;
  std::string tampered_part_;
  int tamperings_left_ = 0;
  Tamper tamper_;
  int listener_;
  std::string endpoint_;
  std::thread thread_;
};

}  // namespace treadle
