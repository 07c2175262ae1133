#include <algorithm>
#include <thread>

#include "api/benchmark.h"
#include "backend/devices.h"
#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/system.h"

namespace treadle {
namespace {

constexpr int kWarmUpTokens = 4;
// The length of the timed round, if the user has left it to adapt.
constexpr int kTimedDrafts = 3;
constexpr int kSpeechPromptRows = 100;

struct Plan {
  ModelSource source;
  LoadOptions options;
  Workload work;
  Sampling sampling{.min_p = 0, .repetition_penalty = 1, .seed = 0};
  bool prompt_given = false;
  int trials = 3;
  double delay = 0;
  bool json = false;
  bool verify = false;
};

double median(const std::vector<Trial>& trials, double Trial::*field) {
  std::vector<double> values;
  values.reserve(trials.size());
  for (const Trial& trial : trials) values.push_back(trial.*field);
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

std::vector<Trial> run_trials(Model& model, const Plan& plan,
                              FunctionRef<void(int number, const Trial&)> report) {
  const Workload& work = plan.work;
  run_trial(model, {0, work.prompt_tokens, std::min(work.generation_tokens, kWarmUpTokens), work.streams},
            plan.sampling);
  std::vector<Trial> trials;
  for (int number = 1; number <= plan.trials; ++number) {
    std::this_thread::sleep_for(std::chrono::duration<double>(plan.delay));
    report(number, trials.emplace_back(run_trial(model, work, plan.sampling)));
  }
  return trials;
}

/// Text is greedy unless the flags say otherwise, and speech is drawn as usual.
void fill_in_defaults(Plan& plan, const ModelInfo& info) {
  Sampling& sampling = plan.sampling;
  if (info.speech_rate > 0 && !plan.prompt_given) plan.work.prompt_tokens = kSpeechPromptRows;
  if (info.speech_rate > 0) return;
  sampling.temperature = sampling.temperature.value_or(0);
  sampling.top_k = sampling.top_k.value_or(0);
  sampling.top_p = sampling.top_p.value_or(1);
}

Json measure(Plan& plan, std::vector<Trial>& trials) {
  const auto say = [&](const std::string& line) { print(plan.json ? "" : line + "\n"); };
  const double start = seconds_now();
  Model model = load_model(plan.source, plan.options);
  const double load_seconds = seconds_now() - start;
  const ModelInfo& info = model.info();
  fill_in_defaults(plan, info);
  const Workload& work = plan.work;
  say(fmt::format("{}: {} of weights on {} ({})", info.name, format_bytes(info.weight_bytes), info.device,
                  info.device_description));
  say(fmt::format("{} prompt and {} generated tokens, depth {}, batch size {}", work.prompt_tokens,
                  work.generation_tokens, work.depth, work.streams));

  Json listed = Json::array();
  trials = run_trials(model, plan, [&](int number, const Trial& trial) {
    say(fmt::format("Trial {}: prompt {:.1f} tokens/s, generation {:.1f} tokens/s, {:.2f} s", number,
                    trial.prompt_rate, trial.generation_rate, trial.seconds));
    listed.push_back(Json::object({{"prompt_tps", trial.prompt_rate},
                                   {"generation_tps", trial.generation_rate},
                                   {"total_time", trial.seconds}}));
  });
  const size_t peak = info.device == "cuda" ? model.stats().peak_bytes : peak_resident_memory();
  Json result = Json::object({{"model", info.name},
                              {"device", info.device},
                              {"device_description", info.device_description},
                              {"weight_bytes", info.weight_bytes},
                              {"draft_kind", info.draft_kind.empty() ? Json() : Json(info.draft_kind)},
                              {"load_seconds", load_seconds},
                              {"prompt_tokens", work.prompt_tokens},
                              {"generation_tokens", work.generation_tokens},
                              {"batch_size", work.streams},
                              {"depth", work.depth},
                              {"prompt_tps", median(trials, &Trial::prompt_rate)},
                              {"generation_tps", median(trials, &Trial::generation_rate)},
                              {"generation_gb_per_s", median(trials, &Trial::bytes_per_second) / 1e9},
                              {"peak_memory_gb", static_cast<double>(peak) / 1e9},
                              {"trials", listed}});
  if (const double pass = median(trials, &Trial::pass_seconds); pass > 0) {
    result.set("denoising_step_ms", 1e3 * median(trials, &Trial::step_seconds));
    result.set("plain_pass_ms", 1e3 * pass);
  }
  if (info.speech_rate > 0) {
    result.set("frames_per_s", median(trials, &Trial::generation_rate));
    result.set("first_audio_ms", 1e3 * median(trials, &Trial::first_sound_seconds));
  }
  return result;
}

/// Compares the trials with plain ones. Lookup finds nothing in random tokens, so it has no round to time.
Json measure_drafts(const Plan& plan, std::vector<Trial> trials) {
  const auto trials_with = [&](const LoadOptions& options) {
    Model model = load_model(plan.source, options);
    return run_trials(model, plan, [](int, const Trial&) {});
  };
  const std::vector<Trial> plain = trials_with(without_drafts(plan.options));
  Json result = Json::object({{"plain_generation_tps", median(plain, &Trial::generation_rate)}});
  if (plan.options.draft_kind == "ngram") return result;
  LoadOptions fixed = plan.options;
  if (fixed.draft_tokens == 0) {
    fixed.draft_tokens = kTimedDrafts;
    trials = trials_with(fixed);
  }
  const double cost = median(trials, &Trial::step_seconds) / median(plain, &Trial::step_seconds);
  result.set("drafts_per_round", median(trials, &Trial::drafts_per_step));
  result.set("accepted_per_round", median(trials, &Trial::accepted_per_step));
  result.set("round_cost", cost);
  result.set("break_even_accepted", cost - 1);
  result.set("break_even_share", (cost - 1) / fixed.draft_tokens);
  return result;
}

void print_drafts(const Json& drafts) {
  const auto number = [&](std::string_view key) { return drafts[key].as_number(); };
  print(fmt::format("No drafter:  {:.1f} tokens/s\n", number("plain_generation_tps")));
  if (drafts["round_cost"].is_null()) return;
  print(fmt::format("Round:       {:.2f} plain steps for {:.1f} drafts, of which {:.2f} were accepted\n",
                    number("round_cost"), number("drafts_per_round"), number("accepted_per_round")));
  print(fmt::format("Break-even:  {:.2f} accepted drafts a round ({:.0f}%)\n", number("break_even_accepted"),
                    100 * number("break_even_share")));
}

void print_summary(const Json& result) {
  const auto number = [&](std::string_view key) { return result[key].as_number(); };
  print(fmt::format("Prompt:      {:.1f} tokens/s\n", number("prompt_tps")));
  if (!result["frames_per_s"].is_null()) {
    print(fmt::format("Generation:  {:.1f} frames/s, with the first audio after {:.1f} ms\n",
                      number("frames_per_s"), number("first_audio_ms")));
  } else if (!result["plain_pass_ms"].is_null()) {
    print(fmt::format(
        "Generation:  {:.1f} tokens/s, in denoising steps of {:.3f} ms, {:.2f} times a plain forward pass\n",
        number("generation_tps"), number("denoising_step_ms"),
        number("denoising_step_ms") / number("plain_pass_ms")));
  } else {
    print(fmt::format(
        "Generation:  {:.1f} tokens/s, {:.1f} GB/s, {:.0f}% of the measured bandwidth of {:.1f} GB/s\n",
        number("generation_tps"), number("generation_gb_per_s"), 100 * number("bandwidth_share"),
        number("bandwidth_gb_per_s")));
  }
  if (result["drafts"].is_object()) print_drafts(result["drafts"]);
  print(fmt::format("Peak memory: {:.3f} GB\n", number("peak_memory_gb")));
  if (result["verify_error"].is_null()) return;
  print(fmt::format("Verify:      {}, with a relative error of {:.2g} against the reference (bound {})\n",
                    result["verified"].as_bool() ? "passed" : "FAILED", number("verify_error"),
                    number("verify_bound")));
}

int benchmark(Plan plan) {
  std::vector<Trial> trials;
  Json result = measure(plan, trials);
  if (!result["draft_kind"].is_null() && plan.work.generation_tokens > 0)
    result.set("drafts", measure_drafts(plan, trials));
  // Measured once the model is gone, so that its buffer neither counts as peak memory nor needs extra room.
  const double bandwidth =
      open_backend(result["device"].as_string(), {plan.options.threads})->measure_read_bandwidth() / 1e9;
  result.set("bandwidth_gb_per_s", bandwidth);
  result.set("bandwidth_share", result["generation_gb_per_s"].as_number() / bandwidth);
  Verdict verdict;
  if (plan.verify) {
    verdict = verify_kernels(plan.source, without_drafts(plan.options), plan.work, plan.sampling);
    result.set("verified", verdict.error <= verdict.bound);
    result.set("verify_error", verdict.error);
    result.set("verify_bound", verdict.bound);
  }
  plan.json ? print(result.dump(2) + "\n") : print_summary(result);
  if (verdict.error > verdict.bound)
    fail(ErrorKind::internal, "the timed kernels disagree with the reference back end");
  return 0;
}

}  // namespace

int run_bench(Arguments arguments) {
  const auto has_flag = [&](const std::string& flag) {
    return std::ranges::any_of(
        arguments, [&](const std::string& word) { return word == flag || word.starts_with(flag + "="); });
  };
  if (has_flag("--url")) return run_url_bench(arguments);
  if (has_flag("--image")) return run_image_bench(arguments);

  Plan plan{.source = {std::string(kDefaultModel)}};
  Flags flags(
      "bench",
      "Times the engine, sampling included, on random tokens. Rates are medians, over all streams together.\n"
      "With --url it times a server instead, and with --image an image encoder; add --help to either.",
      "  treadle bench --shape qwen3-0.6b -q -p 512 -g 128 --verify\n  treadle bench --model ./my-model -b 8 "
      "--json\n");
  flags.section("Workload");
  flags.add("--model NAME", plan.source.name, "A folder or a Hugging Face id");
  flags.add("--shape NAME", plan.source.name,
            "Random weights instead, shaped as qwen3-0.6b, qwen3-8b, qwen3-30b-a3b, qwen3.5-0.8b, "
            "qwen3.5-35b-a3b, gemma4-e4b, gemma4-26b-a4b, llada2-mini, diffusiongemma-26b-a4b or drama-3");
  flags.add_count("--prompt-tokens, -p N", plan.work.prompt_tokens, 0,
                  "Default: 512, and 100 for a speech model");
  flags.add_count("--generation-tokens, -g N", plan.work.generation_tokens, 0,
                  "Generated after the prompt (default: 128)");
  flags.add_count("--batch-size, -b N", plan.work.streams, 1, "Streams (default: 1)");
  flags.add_count("--depth N", plan.work.depth, 0, "Untimed tokens before the prompt (default: 0)");
  flags.add_count("--num-trials, -n N", plan.trials, 1, "After one warm-up (default: 3)");
  flags.add("--delay SECONDS", plan.delay, "A pause before each trial");
  flags.add("--json", plan.json, "Print the results as JSON");
  flags.add("--verify", plan.verify, "Check the timed kernels against the reference back end");
  LoadFlags load(flags);
  load.add_adapter_flag();
  load.add_draft_flags();
  add_sampling_flags(flags, plan.sampling);
  if (!flags.parse(arguments)) return 0;

  flags.forbid_with("--shape", "--model");
  if (plan.delay < 0 || plan.delay > 1e6) fail("--delay must be from 0 to 1000000 seconds");
  const int64_t timed = int64_t{plan.work.prompt_tokens} + plan.work.generation_tokens;
  if (timed == 0) fail("-p and -g are both 0, which leaves nothing to time");
  if (timed + plan.work.depth > 1 << 28) fail("-p, -g and --depth come to more than any context holds");
  check_before_loading({.sampling = plan.sampling});
  plan.prompt_given = flags.given("--prompt-tokens");
  plan.source.random = flags.given("--shape");
  plan.options = keeping_all_cache(load.options());
  if (plan.options.max_sequences == 0) plan.options.max_sequences = plan.work.streams;
  if (plan.options.max_sequences < plan.work.streams) fail("--max-num-seqs is below the batch size");
  return benchmark(plan);
}

}  // namespace treadle
