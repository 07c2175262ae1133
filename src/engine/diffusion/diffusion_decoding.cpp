#include "engine/diffusion/diffusion_decoding.h"

#include <algorithm>
#include <set>

#include "backend/inspect.h"
#include "core/log.h"
#include "engine/diffusion/denoiser.h"

namespace treadle {
namespace {

Denoiser& denoiser_of(const Sequence& sequence) {
  return static_cast<Denoiser&>(*sequence.progress);
}

/// Arrays in the back end's memory, with an entry for each output row.
struct Workspace {
  static constexpr size_t kRowBytes = 2 * sizeof(Cell) + sizeof(int32_t) + sizeof(float);

  Workspace(const Buffer& memory, int rows)
      : before(memory.as<Cell>()),
        after(before + rows),
        proposals(reinterpret_cast<int32_t*>(after + rows)),
        confidences(reinterpret_cast<float*>(proposals + rows)) {}

  Cell* before;
  Cell* after;
  int32_t* proposals;
  float* confidences;
};

/// A turn that has logits.
struct Part {
  const Turn* turn;
  int first;  ///< Among the rows that are sampled.
  int rows;
  Draws draws;
};

class DiffusionDecoding : public Decoding {
 public:
  explicit DiffusionDecoding(const DecodingTools& tools) : tools_(tools) {}

  bool adopt(Sequence& sequence) override {
    const Diffusion& settings = sequence.job.sampling.diffusion;
    const auto plan = plan_denoising(settings, *tools_.model.network);
    if (!plan) return false;
    for (const std::string& remark :
         idle_settings(settings, *plan, *diffusion_profile(*tools_.model.network))) {
      if (warnings_.insert(remark).second) warn("{}", remark);
    }
    auto* make = make_anchored_denoiser;
    if (plan->method == DenoisingPlan::Method::canvas) make = make_canvas_denoiser;
    if (plan->method == DenoisingPlan::Method::aligned) make = make_aligned_denoiser;
    sequence.progress = make(tools_, sequence, *plan);
    return true;
  }

  void propose(Turns turns) override {
    for (Turn* turn : turns) denoiser_of(*turn->sequence).propose(*turn);
  }

  void conclude(Turns turns, const Tensor& all_logits) override {
    const int first_output = turns.front()->first_output;
    std::vector<Part> parts;
    for (const Turn* turn : turns) {
      if (turn->input.outputs == 0 || turn->sequence->ended) continue;
      show_logits(*turn, all_logits);
      parts.push_back({turn, turn->first_output - first_output, turn->input.outputs,
                       denoiser_of(*turn->sequence).draws()});
    }
    if (parts.empty()) return;
    const Tensor logits = all_logits.slice_rows(first_output, parts.back().first + parts.back().rows);
    std::vector<SampleRow> rows(logits.rows, {.skipped = true});
    std::vector<Cell> cells(logits.rows);
    for (const Part& part : parts) describe(part, rows, cells);
    resolve(parts, logits, rows, cells);

    const std::span<const Sample> samples = tools_.backend.samples();
    for (const auto& [turn, first, count, draws] : parts) {
      const Outcome outcome{logits.slice_rows(first, count), samples.subspan(first, count),
                            std::span(cells).subspan(first, count)};
      const std::span asked = std::span(rows).subspan(first, count);
      tools_.delivery.guarded(turn->sequence, [&] {
        for (size_t row = 0; row < asked.size(); ++row) {
          if (!asked[row].skipped) check_finite(outcome.samples[row]);
        }
      });
      if (!turn->sequence->ended) denoiser_of(*turn->sequence).conclude(*turn, outcome);
    }
  }

  bool leave(Sequence& sequence, bool sound) noexcept override {
    denoiser_of(sequence).leave();
    return sound;
  }

 private:
  /// A block's row comes after the known tokens and the cells before it, as they stand.
  void show_logits(const Turn& turn, const Tensor& all_logits) {
    const Sequence& sequence = *turn.sequence;
    if (!sequence.job.wants_logits) return;
    const Tensor own = all_logits.slice_rows(turn.first_output, turn.input.outputs);
    std::vector<float> logits = download_floats(tools_.backend, own);
    std::vector<int32_t> tokens(sequence.tokens.begin(), sequence.tokens.end() - sequence.held_back);
    const std::span<const Cell> cells = denoiser_of(sequence).cells();
    const size_t width = own.cols;
    tools_.delivery.guarded(turn.sequence, [&] {
      for (int row = 0; row < own.rows; ++row) {
        if (row > 0) tokens.push_back(cells[row - 1].token);
        sequence.job.listener->on_logits(tokens, std::span(logits).subspan(row * width, width));
      }
    });
    tools_.backend.upload(own.data, logits.data(), logits.size() * sizeof(float));
  }

  static void describe(const Part& part, std::span<SampleRow> rows, std::span<Cell> cells) {
    std::ranges::copy(denoiser_of(*part.turn->sequence).cells(), cells.begin() + part.first);
    const auto& [first_row, assessed_at, selection] = part.draws;
    const bool only_open = selection && selection->editing_bound == Selection::kNever && !assessed_at;
    for (int index = 0; index < part.rows; ++index) {
      SampleRow& row = rows[part.first + index] = first_row;
      row.position += index;
      row.skipped = only_open && cells[part.first + index].state != Cell::State::open;
    }
  }

  /// Takes the cells through a step on the device. They are all that comes back, beside the samples.
  void resolve(std::span<const Part> parts, const Tensor& logits, std::span<const SampleRow> rows,
               std::span<Cell> cells) {
    Backend& backend = tools_.backend;
    if (const size_t bytes = Workspace::kRowBytes * logits.rows; bytes > memory_.bytes())
      memory_ = backend.allocate(2 * bytes);
    const Workspace work(memory_, logits.rows);
    backend.upload(work.before, cells.data(), cells.size_bytes());
    backend.sample({.logits = logits, .rows = rows, .tokens = work.proposals, .chances = work.confidences});
    auto& ops = backend.ops<DenoisingOps>();
    for (const auto& [turn, first, count, draws] : parts) {
      if (draws.assessed_at) {
        ops.assess({logits.slice_rows(first, count), *draws.assessed_at, work.proposals + first,
                    work.confidences + first, work.before + first});
      }
      if (draws.selection) {
        ops.select({count, work.before + first, work.proposals + first, work.confidences + first,
                    *draws.selection, work.after + first});
      }
    }
    backend.download(cells.data(), work.after, cells.size_bytes());
  }

  DecodingTools tools_;
  Buffer memory_;
  std::set<std::string> warnings_;  // Each is given once.
};

}  // namespace

std::unique_ptr<Decoding> make_diffusion_decoding(const DecodingTools& tools) {
  return std::make_unique<DiffusionDecoding>(tools);
}

int denoising_rows(const Network& network, const SchedulerLimits& limits) {
  const DiffusionProfile* profile = diffusion_profile(network);
  if (profile == nullptr) return 0;
  // Streams fill a step and prompts get half as much again, the last with a known block and a new one, both
  // whole.
  const int block = profile->longest_block;
  return std::max(limits.step_rows, block) + limits.sequences + limits.step_rows / 2 + 2 * block;
}

size_t denoising_bytes(const Network& network, const SchedulerLimits& limits) {
  const DiffusionProfile* profile = diffusion_profile(network);
  if (profile == nullptr) return 0;
  const size_t block = profile->longest_block;
  const size_t all_blocks = limits.sequences * block;
  const size_t outputs =
      std::min(all_blocks, std::max<size_t>(limits.step_rows, block) + limits.step_rows / 2 + block);
  const size_t signals = profile->kind == DiffusionProfile::Kind::canvas ? all_blocks : 0;
  const NetworkShape shape = network.shape();
  return outputs * (sizeof(float) * shape.vocabulary + 2 * Workspace::kRowBytes) +
         signals * sizeof(float) * shape.width;
}

}  // namespace treadle
