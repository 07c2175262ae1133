#include "checkpoint/mock_hub.h"

#include <netinet/in.h>
#include <openssl/evp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "core/error.h"
#include "core/json.h"

namespace treadle {
namespace {

constexpr size_t kFilesPerPage = 4;

std::string digest(const EVP_MD* kind, std::string_view bytes) {
  std::vector<unsigned char> sum(EVP_MD_get_size(kind));
  EVP_Digest(bytes.data(), bytes.size(), sum.data(), nullptr, kind, nullptr);
  std::string hex;
  for (const unsigned char byte : sum) hex += fmt::format("{:02x}", byte);
  return hex;
}

bool is_large(const std::string& name) {
  return name.ends_with(".safetensors");
}

/// What stands between `before` and the next of `ends`; empty if `before` is absent.
std::string field(const std::string& text, std::string_view before, const char* ends) {
  const size_t at = text.find(before);
  if (at == std::string::npos) return "";
  const size_t start = at + before.size();
  return text.substr(start, text.find_first_of(ends, start) - start);
}

/// Empty once the client has hung up.
std::string receive(int connection) {
  std::array<char, 4096> bytes{};
  const ssize_t count = ::recv(connection, bytes.data(), bytes.size(), 0);
  return {bytes.data(), static_cast<size_t>(std::max<ssize_t>(count, 0))};
}

}  // namespace

MockHub::MockHub(Files files) : files_(std::move(files)), listener_(::socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* any_address = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  if (::bind(listener_, any_address, length) != 0 || ::listen(listener_, SOMAXCONN) != 0 ||
      ::getsockname(listener_, any_address, &length) != 0) {
    fail("the mock hub cannot listen on loopback");
  }
  endpoint_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  thread_ = std::thread([this] {
    for (int connection = 0; (connection = ::accept(listener_, nullptr, nullptr)) >= 0; ::close(connection)) {
      serve(connection);
    }
  });
}

MockHub::~MockHub() {
  ::shutdown(listener_, SHUT_RDWR);
  thread_.join();
  ::close(listener_);
}

std::string MockHub::commit() const {
  const std::scoped_lock lock(mutex_);
  std::string everything;
  for (const auto& [name, contents] : files_) everything.append(name).append(contents);
  return digest(EVP_sha1(), everything);
}

std::string MockHub::hash_of(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  const std::string& contents = files_.at(name);
  if (is_large(name)) return digest(EVP_sha256(), contents);
  return digest(EVP_sha1(), fmt::format("blob {}{}{}", contents.size(), '\0', contents));
}

void MockHub::put(const std::string& name, const std::string& contents) {
  const std::scoped_lock lock(mutex_);
  files_[name] = contents;
}

void MockHub::tamper(std::string part, int times, Tamper change) {
  const std::scoped_lock lock(mutex_);
  tampered_part_ = std::move(part);
  tamperings_left_ = times;
  tamper_ = std::move(change);
}

std::vector<MockHub::Request> MockHub::requests(std::string_view part) const {
  const std::scoped_lock lock(mutex_);
  std::vector<Request> found = requests_;
  std::erase_if(found,
                [&](const Request& request) { return request.target.find(part) == std::string::npos; });
  return found;
}

void MockHub::serve(int connection) {
  std::string head;
  while (!head.ends_with("\r\n\r\n")) {
    const std::string more = receive(connection);
    if (more.empty()) return;
    head += more;
  }
  const Request request{.target = field(head, "GET ", " "),
                        .authorization = field(head, "Authorization: ", "\r"),
                        .range_start = std::stoul("0" + field(head, "Range: bytes=", "-"))};
  std::unique_lock lock(mutex_);
  requests_.push_back(request);
  Response response = answer(request);
  if (tamperings_left_ > 0 && request.target.find(tampered_part_) != std::string::npos) {
    --tamperings_left_;
    tamper_(request, response);
  }
  lock.unlock();

  const std::string bytes =
      fmt::format("HTTP/1.1 {} Mock\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}", response.status,
                  response.body.size(), response.headers,
                  response.body.substr(0, response.cut_after.value_or(std::string::npos)));
  ::send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (response.stall) receive(connection);
}

MockHub::Response MockHub::answer(const Request& request) const {
  const std::string& target = request.target;
  if (target == fmt::format("/api/models/{}/revision/main", kId)) {
    return {.body = Json::object({{"sha", commit()}}).dump()};
  }
  if (target.starts_with(fmt::format("/api/models/{}/tree/{}?", kId, commit()))) {
    return tree_page(std::stoul("0" + field(target, "cursor=", "&")));
  }
  const auto file = files_.find(field(target, fmt::format("/{}/resolve/{}/", kId, commit()), "?"));
  if (file == files_.end()) return {.status = 404, .body = "Not found"};
  const std::string& contents = file->second;
  if (request.range_start == 0) return {.body = contents};
  return {.status = 206,
          .headers = fmt::format("Content-Range: bytes {}-{}/{}\r\n", request.range_start,
                                 contents.size() - 1, contents.size()),
          .body = contents.substr(request.range_start)};
}

MockHub::Response MockHub::tree_page(size_t first) const {
  Json page = Json::array({Json::object({{"type", "directory"}, {"path", "onnx"}})});
  size_t index = 0;
  for (const auto& [name, contents] : files_) {
    if (index++ / kFilesPerPage != first / kFilesPerPage) continue;
    Json entry =
        Json::object({{"type", "file"}, {"path", name}, {"size", contents.size()}, {"oid", hash_of(name)}});
    if (is_large(name)) {
      entry.set("lfs", Json::object({{"oid", hash_of(name)}, {"size", contents.size()}}));
      entry.set("oid", digest(EVP_sha1(), "a pointer file"));
    }
    page.push_back(std::move(entry));
  }
  Response response{.body = page.dump()};
  if (first + kFilesPerPage < files_.size()) {
    response.headers = fmt::format("Link: <{}/api/models/{}/tree/{}?cursor={}>; rel=\"next\"\r\n", endpoint_,
                                   kId, commit(), first + kFilesPerPage);
  }
  return response;
}

}  // namespace treadle
