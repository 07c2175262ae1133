#include "api/encoder_benchmark.h"

#include <algorithm>
#include <cmath>

#include "api/model_state.h"
#include "core/error.h"
#include "core/system.h"

namespace treadle {
namespace {

double median_seconds(int trials, FunctionRef<void()> work) {
  work();
  std::vector<double> seconds(trials);
  for (double& one : seconds) {
    const double start = seconds_now();
    work();
    one = seconds_now() - start;
  }
  std::ranges::sort(seconds);
  return (seconds[trials / 2] + seconds[(trials - 1) / 2]) / 2;
}

}  // namespace

ImageTimes time_image_encoder(const std::string& model_name, const LoadOptions& options,
                              const std::string& image_name, const std::string& image_bytes, int trials) {
  Model loaded = Model::load(model_name, options);
  const Model::State& model = state_of(loaded);
  if (!model.info.takes_images) fail("{} takes no images", model_name);
  const Encoder& encoder = *model.network->encoders.images;
  ImageTimes times{model.info.device_description};
  EncoderInput input;
  try {
    times.tokens = encoder.rows_of(encoder.lay_out(image_bytes, options.media_limits));
    times.prepare_seconds =
        median_seconds(trials, [&] { input = encoder.prepare(image_bytes, options.media_limits); });
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", image_name, error.what());
  }
  model.worker->call([&](Engine& /*engine*/) {
    Backend& backend = *model.backend;
    const Buffer rows = backend.allocate(encoder.output_bytes(times.tokens));
    const Buffer memory = backend.allocate(encoder.work_bytes(backend, input, times.tokens));
    Step step(backend, 1);
    times.encode_seconds = median_seconds(trials, [&] {
      EncoderWork work(backend, memory.data());
      encoder.plan(work, input, encoder.outputs_in(rows.data(), times.tokens));
      work.advance(step, {encoder_piece_rows(backend, model.settings.scheduler), HUGE_VAL});
      float first = 0;
      backend.download(&first, rows.data(), sizeof first);  // This waits for the device.
    });
  });
  return times;
}

}  // namespace treadle
