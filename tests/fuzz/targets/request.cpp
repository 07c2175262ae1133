// A request's body, from its route through the template and the engine to the answer. The body's own member
// "path" names the route. Nothing goes over a connection, and no media can be fetched.

#include <algorithm>
#include <condition_variable>
#include <deque>

#include "core/error.h"
#include "core/file.h"
#include "fuzz/harness/target.h"
#include "media/audio_writer.h"
#include "server/media/base64.h"
#include "server/routes.h"

namespace treadle::fuzz {
namespace {

struct Route {
  std::string_view path;
  void (*handler)(const SharedCall&);
};

constexpr Route kRoutes[] = {{"/chat/completions", chat_completions},
                             {"/completions", completions},
                             {"/responses", create_response},
                             {"/messages", create_message},
                             {"/messages/count_tokens", count_message_tokens},
                             {"/audio/speech", create_speech},
                             {"/apply-template", apply_template},
                             {"/tokenize", tokenize},
                             {"/detokenize", detokenize}};

/// A client that leaves if its answer takes long. The thread that calls `await` acts as the I/O thread.
class Client final : public Exchange {
 public:
  explicit Client(HttpRequest request) : request_(std::move(request)) {}

  HttpResponse await() {
    for (int tasks = 0; !over_; ++tasks) {
      if (tasks == kPatience) end(kClientGone);
      if (!over_) next_task()();
    }
    std::deque<std::function<void()>> unread;  // They hold this object.
    const std::lock_guard lock(mutex_);
    unread.swap(tasks_);
    return response_;
  }

  void post(std::function<void()> task) override {
    const std::lock_guard lock(mutex_);
    if (!over_) tasks_.push_back(std::move(task));
    posted_.notify_one();
  }
  const HttpRequest& request() const override { return request_; }
  bool over() const override { return over_; }
  void respond(HttpResponse response) override {
    post([this, response] {
      response_ = response;
      end(response.status);
    });
  }

  void add_header(std::string /*name*/, std::string /*value*/) override {}
  void begin_stream(std::string content_type) override { response_.content_type = std::move(content_type); }
  void write(std::string_view bytes) override { response_.body += bytes; }
  void end_stream(const HttpHeaders& /*trailers*/) override { end(200); }
  void break_stream(int status) override { end(response_.status = status); }
  void on_tick(std::function<void(double)> /*handler*/) override {}
  void on_end(std::function<void(int)> handler) override {
    over_ ? handler(response_.status) : on_end_.push_back(std::move(handler));
  }

 private:
  static constexpr int kPatience = 24;

  std::function<void()> next_task() {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [this] { return !tasks_.empty(); });
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  void end(int status) {
    over_ = true;
    for (const auto& handler : std::exchange(on_end_, {})) handler(status);
  }

  HttpRequest request_;
  HttpResponse response_;
  std::vector<std::function<void(int)>> on_end_;
  std::atomic<bool> over_ = false;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> tasks_;
};

Service& service() {
  static const ServerSettings kSettings{
      .models = {{"tests/media_goldens/gemma4_unified"}, {"tests/models/speech/fish_omni_small"}},
      .load = {.device = "cpu",
               .threads = 1,
               .context_size = 1024,
               .memory_limit = 512 << 20,
               .cache_limit = 8 << 20},
      .max_tokens = 3,
      .stored_responses = 4};
  static const HttpServer kUnused(kSettings.host, 0, kSettings.http);
  static Service shared{kSettings, kUnused, {kSettings.access, true}, {kSettings.models, kSettings.load}};
  return shared;
}

void check(const HttpResponse& response) {
  require(response.status != 500, "no request is an internal error", response.body);
  if (response.content_type.starts_with("application/json")) require_json(response.body, "an answer");
  if (response.content_type != "text/event-stream") return;
  constexpr std::string_view kData = "data: {";
  const std::string_view stream = response.body;
  for (size_t at = 0; (at = stream.find(kData, at)) != std::string_view::npos;) {
    const size_t start = at + kData.size() - 1;
    at = stream.find('\n', start);
    require_json(stream.substr(start, at - start), "an event");
  }
}

void run(std::string_view input) {
  Json body = Json::parse(input);
  const std::string path = body["path"].as_string();
  const Route* route = std::ranges::find(kRoutes, path, &Route::path);
  if (route == std::end(kRoutes)) fail("there is no such route");
  const size_t model = route->handler == create_speech ? 1 : 0;
  const auto client =
      std::make_shared<Client>(HttpRequest{.method = "POST", .path = path, .body = std::string(input)});
  attempt(std::make_shared<Call>(Call{client, service(), "0123456789abcdef01234567", std::move(body),
                                      service().models.load(model)}),
          route->handler);
  const HttpResponse response = client->await();
  check(response);
  if (response.status >= 400) fail("{}", response.body);
}

std::vector<std::string> seeds() {
  std::vector<std::string> all = lines_of("tests/fuzz/seeds/requests.jsonl");
  const std::string image = encode_base64(read_file("tests/media_goldens/gemma4/image2.png"));
  const std::string sound =
      encode_base64(encode_audio(std::vector<float>(1600, 0.1F), 16000, AudioFormat::flac));
  for (std::string& body : all) {
    for (const auto& [mark, data] : {std::pair{std::string_view("$IMAGE"), image}, {"$SOUND", sound}}) {
      if (const size_t at = body.find(mark); at != std::string::npos) body.replace(at, mark.size(), data);
    }
  }
  return all;
}

const Registration kTarget(
    {"request", run, seeds,
     R"(n stream echo stop seed temperature top_k top_p min_p min_tokens_to_keep xtc_probability xtc_threshold
        repetition_penalty presence_penalty frequency_penalty repetition_context_size logit_bias logprobs top_logprobs
        max_tokens stop_token_ids ignore_eos cache_prompt add_generation_prompt continue_final_message regex choice
        json_schema thinking_budget thinking_start_token thinking_end_token enable_thinking reasoning_effort
        generation_mode block_length previous_response_id resp_0123456789abcdef01234567 store strict sample_rate
        system developer user assistant tool function auto none required any text image audio wav pcm flac opus
        <|im_end|> <|image|> <think> <|speaker:1|> [laughs] data: ;base64,)",
     1000});

}  // namespace
}  // namespace treadle::fuzz
