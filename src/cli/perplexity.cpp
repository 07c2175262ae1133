#include "api/perplexity.h"

#include <cmath>

#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/file.h"
#include "core/line_endings.h"
#include "core/philox.h"
#include "core/system.h"

namespace treadle {
namespace {

struct Settings {
  std::string model{kDefaultModel};
  std::string path;
  int sequence_length = 512;
  int samples = 256;
  int batch_size = 8;
  std::optional<uint64_t> seed;
  std::string reference_model;
  std::string reference_device;
  bool json = false;
};

/// Rows do not overlap, and a last partial one is left out unless it is the only one.
std::vector<std::vector<int32_t>> cut_into_rows(const std::vector<int32_t>& tokens,
                                                const Settings& settings) {
  if (tokens.size() < 2) fail("{} has {} tokens; scoring needs at least 2", settings.path, tokens.size());
  const ptrdiff_t length = std::min<ptrdiff_t>(settings.sequence_length, std::ssize(tokens));
  std::vector<std::vector<int32_t>> rows;
  for (auto first = tokens.begin(); tokens.end() - first >= length; first += length)
    rows.emplace_back(first, first + length);
  for (size_t index = 1; settings.seed && index < rows.size(); ++index) {
    std::swap(rows[index], rows[philox(*settings.seed, static_cast<uint32_t>(index), 0) % (index + 1)]);
  }
  if (settings.samples > 0 && std::ssize(rows) > settings.samples) rows.resize(settings.samples);
  return rows;
}

Json describe(const TextScores& scores) {
  const double perplexity = std::exp(scores.loss.mean());
  Json result = Json::object({{"perplexity", perplexity},
                              {"perplexity_error", perplexity * scores.loss.standard_error()},
                              {"tokens", scores.loss.count()}});
  if (scores.divergence.count() == 0) return result;
  result.set("reference_perplexity", std::exp(scores.reference_loss.mean()));
  result.set("kl_divergence", scores.divergence.mean());
  result.set("kl_divergence_error", scores.divergence.standard_error());
  result.set("same_top_token", scores.agreement.mean());
  return result;
}

void print_result(const Json& result) {
  const auto number = [&](std::string_view key) { return result[key].as_number(); };
  print(fmt::format("Perplexity: {:.4f} ± {:.4f}\n", number("perplexity"), number("perplexity_error")));
  if (!result["kl_divergence"].is_null()) {
    print(
        fmt::format("Reference perplexity: {:.4f}\nKL divergence: {:.6f} ± {:.6f}\nSame top token: {:.2f}%\n",
                    number("reference_perplexity"), number("kl_divergence"), number("kl_divergence_error"),
                    100 * number("same_top_token")));
  }
  print(fmt::format("Tokens scored: {}\nPeak memory: {:.3f} GB\n", result["tokens"].as_integer(),
                    static_cast<double>(peak_resident_memory()) / 1e9));
}

std::optional<Model> load_reference(const Settings& settings, const LoadOptions& tested) {
  if (settings.reference_model.empty() && settings.reference_device.empty()) return std::nullopt;
  const bool same_model = settings.reference_model.empty();
  const LoadOptions options{
      .device = settings.reference_device.empty() ? tested.device : settings.reference_device,
      .threads = tested.threads,
      .quantize_bits = same_model ? tested.quantize_bits : 0,
      .quantize_mode = same_model ? tested.quantize_mode : "",
      .quantize_group_size = tested.quantize_group_size,
      .adapters = same_model ? tested.adapters : std::vector<NamedAdapter>(),
      .context_size = tested.context_size,
      .on_download = tested.on_download};
  return Model::load(same_model ? settings.model : settings.reference_model, options);
}

void evaluate(const Settings& settings, const LoadOptions& options) {
  const std::string text =
      settings.path == "-" ? read_standard_input() : with_line_feeds(read_text_file(settings.path));
  Model model = Model::load(settings.model, options);
  const std::vector<int32_t> tokens = model.tokenize(text);
  const auto rows = cut_into_rows(tokens, settings);
  if (std::ssize(rows[0]) > model.info().context_size) {
    fail("--sequence-length is {}, but the context size is {}; lower it", settings.sequence_length,
         model.info().context_size);
  }
  std::optional<Model> reference = load_reference(settings, options);
  if (reference && reference->tokenize(text) != tokens) {
    fail("{} and {} tokenise the text differently, so they cannot be compared", settings.model,
         settings.reference_model);
  }
  ProgressBar bar(ProgressBar::Unit::items);
  const Json result =
      describe(score_rows(model, reference ? &*reference : nullptr, rows, settings.batch_size,
                          [&](size_t done) { bar.update("Scoring rows", done, rows.size()); }));
  settings.json ? print(result.dump(2) + "\n") : print_result(result);
}

}  // namespace

int run_perplexity(Arguments arguments) {
  Settings settings;
  Flags flags(
      "perplexity",
      "Scores a text in rows of equal length, and can compare the model's predictions with a second model's.",
      "  treadle perplexity --model ./my-model --data-path book.txt\n"
      "  treadle perplexity --model ./my-model -q --reference-model ./my-model --data-path book.txt\n");
  flags.section("Text");
  flags.add("--model NAME", settings.model, "A folder or a Hugging Face id");
  flags.add("--data-path, --file FILE", settings.path, "A text file; '-' reads standard input");
  flags.add_count("--sequence-length N", settings.sequence_length, 2, "Tokens in a row (default: 512)");
  flags.add_count("--num-samples N", settings.samples, -1,
                  "The most rows to score (default: 256; -1 for all)");
  flags.add_count("--batch-size N", settings.batch_size, 1, "Rows at a time (default: 8)");
  flags.add("--seed N", settings.seed, "Pick rows at random instead of from the start");
  flags.add("--reference-model, --kl-model NAME", settings.reference_model,
            "Also give the KL divergence from this model; -q and --adapter-path do not apply to it");
  flags.add("--reference-device NAME", settings.reference_device,
            "Where the second model runs; alone, it compares two devices");
  flags.add("--json", settings.json, "Print the results as JSON");
  LoadFlags load(flags);
  load.add_adapter_flag();
  if (!flags.parse(arguments)) return 0;
  if (settings.path.empty()) fail("give a text file with --data-path");
  if (settings.samples == 0) fail("--num-samples must not be 0; use -1 for all");
  for (const char* flag : {"--reference-model", "--reference-device"})
    flags.forbid_with("--batch-size", flag);
  evaluate(settings, load.options());
  return 0;
}

}  // namespace treadle
