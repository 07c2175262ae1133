#include <algorithm>
#include <cmath>
#include <random>

#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/load_client.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/system.h"

namespace treadle {
namespace {

// Each is one token in the common vocabularies.
constexpr std::string_view kWords[] = {"time",  "year",  "people", "way",   "day",   "man",  "thing", "life",
                                       "child", "world", "school", "state", "group", "hand", "part",  "place",
                                       "case",  "week",  "work",   "night", "point", "home", "water", "room",
                                       "area",  "money", "story",  "fact",  "month", "book", "word",  "side"};

struct Load {
  std::string url;
  std::string model;
  std::string api_key;
  int prompt_tokens = 512;
  int generation_tokens = 128;
  int streams = 1;
  int depth = 0;
  int trials = 3;
  double temperature = 0;
  bool chat = false;
  bool json = false;
};

/// Sends waves of requests whose prompts are new each time, apart from the prefix that they are meant to
/// share.
class Waves {
 public:
  explicit Waves(Load load)
      : load_(std::move(load)), client_(load_.url, load_.api_key), prefix_(words(load_.depth)) {
    if (load_.model.empty()) load_.model = client_.first_model();
  }

  const std::string& model() const { return load_.model; }

  std::vector<TimedStream> send(int streams, int max_tokens) {
    std::vector<std::string> bodies(streams);
    for (std::string& body : bodies) body = body_for(prefix_ + words(load_.prompt_tokens), max_tokens);
    return client_.stream_all(load_.chat ? "/chat/completions" : "/completions", bodies);
  }

 private:
  std::string words(int count) {
    std::string text;
    for (int i = 0; i < count; ++i) text.append(" ").append(kWords[random_() % std::size(kWords)]);
    return text;
  }

  std::string body_for(const std::string& prompt, int max_tokens) const {
    Json body = Json::object({{"model", load_.model},
                              {"max_tokens", max_tokens},
                              {"temperature", load_.temperature},
                              {"ignore_eos", true},
                              {"stream", true},
                              {"stream_options", Json::object({{"include_usage", true}})}});
    if (load_.chat) {
      body.set("messages", Json::array({Json::object({{"role", "user"}, {"content", prompt}})}));
    } else {
      body.set("prompt", prompt);
    }
    return body.dump();
  }

  Load load_;
  LoadClient client_;
  std::mt19937 random_{std::random_device()()};
  std::string prefix_;
};

double per_second(double count, double seconds) {
  return seconds > 0 ? count / seconds : 0;
}

/// A chunk may hold more than one token, so each counts for its stream's average.
double tokens_per_chunk(const TimedStream& stream) {
  if (stream.arrivals.size() < 2) return 0;
  return static_cast<double>(stream.generated_tokens - 1) / static_cast<double>(stream.arrivals.size() - 1);
}

/// Over the time in which all streams were generating, as the engine's own benchmark does. If the server
/// never ran them all at once, over the time in which any was.
double generation_rate(const std::vector<TimedStream>& streams) {
  std::vector<double> firsts;
  std::vector<double> lasts;
  for (const TimedStream& stream : streams) {
    firsts.push_back(stream.arrivals.front());
    lasts.push_back(stream.arrivals.back());
  }
  const bool overlap = std::ranges::max(firsts) < std::ranges::min(lasts);
  const double from = overlap ? std::ranges::max(firsts) : std::ranges::min(firsts);
  const double until = overlap ? std::ranges::min(lasts) : std::ranges::max(lasts);
  double tokens = 0;
  for (const TimedStream& stream : streams) {
    // The part of each gap that lies within the time counts, so that no token falls between its edges.
    for (size_t i = 1; i < stream.arrivals.size(); ++i) {
      const double begin = stream.arrivals[i - 1];
      const double end = stream.arrivals[i];
      const double within = std::max(0.0, std::min(end, until) - std::max(begin, from));
      const bool is_whole = begin >= from && end <= until;
      tokens += tokens_per_chunk(stream) * (is_whole ? 1 : per_second(within, end - begin));
    }
  }
  return per_second(tokens, until - from);
}

Json summarise(const std::vector<TimedStream>& streams) {
  TimedStream all;
  double prompts_read = 0;
  for (const TimedStream& stream : streams) {
    all.prompt_tokens += stream.prompt_tokens;
    all.cached_tokens += stream.cached_tokens;
    all.generated_tokens += stream.generated_tokens;
    all.ended = std::max(all.ended, stream.ended);
    prompts_read = std::max(prompts_read, stream.arrivals.front());
  }
  return Json::object(
      {{"prompt_tokens", all.prompt_tokens},
       {"cached_tokens", all.cached_tokens},
       {"generated_tokens", all.generated_tokens},
       {"prompt_tps", per_second(static_cast<double>(all.prompt_tokens - all.cached_tokens), prompts_read)},
       {"generation_tps", generation_rate(streams)},
       {"overall_tps", per_second(static_cast<double>(all.generated_tokens), all.ended)},
       {"total_time", all.ended}});
}

/// Interpolates between the nearest two values. 0 if there are none.
double percentile(std::vector<double> values, double share) {
  if (values.empty()) return 0;
  std::ranges::sort(values);
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], place - std::floor(place));
}

Json percentiles_in_ms(const std::vector<double>& seconds) {
  Json json;
  for (const int rank : {50, 90, 99})
    json.set(fmt::format("p{}", rank), 1000 * percentile(seconds, rank / 100.0));
  return json;
}

Json measure(const Load& load) {
  const auto say = [&](const std::string& line) { print(load.json ? "" : line + "\n"); };
  Waves waves(load);
  say(fmt::format("{} at {}: {} prompt and {} generated tokens, depth {}, {} streams", waves.model(),
                  load.url, load.prompt_tokens, load.generation_tokens, load.depth, load.streams));
  const double cold_seconds = waves.send(1, 1)[0].arrivals.front();

  Json::Array trials;
  std::vector<double> first_token;
  std::vector<double> between_tokens;
  for (int number = 1; number <= load.trials; ++number) {
    const std::vector<TimedStream> streams = waves.send(load.streams, load.generation_tokens);
    for (const TimedStream& stream : streams) {
      first_token.push_back(stream.arrivals.front());
      for (size_t i = 1; i < stream.arrivals.size(); ++i)
        between_tokens.push_back(stream.arrivals[i] - stream.arrivals[i - 1]);
    }
    const Json& trial = trials.emplace_back(summarise(streams));
    say(fmt::format("Trial {}: prompt {:.1f} tokens/s, generation {:.1f} tokens/s, {:.2f} s", number,
                    trial["prompt_tps"].as_number(), trial["generation_tps"].as_number(),
                    trial["total_time"].as_number()));
  }

  Json result = Json::object({{"url", load.url},
                              {"model", waves.model()},
                              {"prompt_tokens", load.prompt_tokens},
                              {"generation_tokens", load.generation_tokens},
                              {"batch_size", load.streams},
                              {"depth", load.depth}});
  for (const char* key : {"prompt_tps", "generation_tps", "overall_tps"}) {
    std::vector<double> rates;
    for (const Json& trial : trials) rates.push_back(trial[key].as_number());
    result.set(key, percentile(rates, 0.5));
  }
  result.set("warm_up_first_token_ms", 1000 * cold_seconds);
  result.set("first_token_ms", percentiles_in_ms(first_token));
  result.set("inter_token_ms", percentiles_in_ms(between_tokens));
  result.set("trials", std::move(trials));
  return result;
}

void print_summary(const Json& result) {
  const auto spread = [&](std::string_view key) {
    return fmt::format("p50 {:.2f} ms, p90 {:.2f} ms, p99 {:.2f} ms", result[key]["p50"].as_number(),
                       result[key]["p90"].as_number(), result[key]["p99"].as_number());
  };
  print(fmt::format("Prompt:      {:.1f} tokens/s\n", result["prompt_tps"].as_number()));
  print(fmt::format("Generation:  {:.1f} tokens/s; overall throughput {:.1f} tokens/s\n",
                    result["generation_tps"].as_number(), result["overall_tps"].as_number()));
  print(fmt::format("First token: {}; the warm-up's took {:.2f} ms\n", spread("first_token_ms"),
                    result["warm_up_first_token_ms"].as_number()));
  print(fmt::format("Inter-token: {}\n", spread("inter_token_ms")));
}

}  // namespace

int run_url_bench(Arguments arguments) {
  Load load;
  Flags flags("bench --url",
              "Times any OpenAI server from outside, on prompts of random words. Rates are medians, over all "
              "streams together.",
              "  treadle bench --url http://127.0.0.1:8080 -b 32\n"
              "  treadle bench --url http://127.0.0.1:8080 --depth 4000 -p 16 -g 1 --json\n");
  flags.section("Workload");
  flags.add("--url URL", load.url, "The server, with or without /v1");
  flags.add("--model NAME", load.model, "Default: the first that the server lists");
  flags.add("--api-key KEY", load.api_key, "Sent as a Bearer token");
  flags.add("--chat", load.chat, "Use /v1/chat/completions rather than /v1/completions");
  flags.add_count("--prompt-tokens, -p N", load.prompt_tokens, 1,
                  "Words of about one token each (default: 512)");
  flags.add_count("--generation-tokens, -g N", load.generation_tokens, 1, "Default: 128");
  flags.add_count("--batch-size, -b N", load.streams, 1, "Streams (default: 1)");
  flags.add_count("--depth N", load.depth, 0,
                  "Words that begin every prompt, the warm-up's too (default: 0)");
  flags.add_count("--num-trials, -n N", load.trials, 1, "After one warm-up request (default: 3)");
  flags.add("--temp, --temperature T", load.temperature, "Default: 0");
  flags.add("--json", load.json, "Print the results as JSON");
  if (!flags.parse(arguments)) return 0;

  raise_open_file_limit();
  const Json result = measure(load);
  load.json ? print(result.dump(2) + "\n") : print_summary(result);
  return 0;
}

}  // namespace treadle
