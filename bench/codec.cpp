// Times the speech codec on random weights of the published shape, and checks it against the reference back
// end. Usage: bench_codec DEVICE [THREADS [deterministic]]

#include "models/speech/codec.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "backend/devices.h"
#include "backend/inspect.h"
#include "core/philox.h"

namespace treadle {
namespace {

constexpr int kMostFrames = 128;

/// The median of at least three runs and half a second, after one to warm up.
double milliseconds(FunctionRef<void()> work) {
  using Clock = std::chrono::steady_clock;
  work();
  std::vector<double> times;
  for (double total = 0; times.size() < 3 || total < 500; total += times.back()) {
    const auto start = Clock::now();
    work();
    times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

class Bench {
 public:
  Bench(const std::string& device, const BackendOptions& options)
      : backend_(open_backend(device, options)), codec_(*random_codec(), *backend_) {
    for (int frame = 0; frame < kMostFrames; ++frame) {
      for (const int size : codec_.shape().codebook_sizes)
        codes_.push_back(static_cast<int32_t>(philox(0, codes_.size(), 0) % size));
    }
  }

  std::vector<float> first_frames(int count) {
    const Buffer state = backend_->allocate(codec_.decoder_state_bytes());
    const Codec::Frames stream{state.data(), 0, count, codes_.data(), true};
    return codec_.decode({&stream, 1}).get();
  }

  void run() {
    fmt::print("{}\nweights {} MB, a stream's state {:.1f} MB, scratch at most {} MB\n",
               backend_->description(), backend_->allocated_bytes() / 1'000'000,
               static_cast<double>(codec_.decoder_state_bytes()) / 1e6, codec_.scratch_bytes() / 1'000'000);
    for (const int frames : {1, 4, 16}) time_decoding(1, frames);
    for (const int frames : {1, 4}) time_decoding(backend_->runs_ahead() ? 64 : 4, frames);
    time_encoding();
  }

 private:
  /// With full windows, and until the samples are on the host.
  void time_decoding(int count, int frames) {
    const std::vector<char> silence(codec_.decoder_state_bytes());
    std::vector<Buffer> states;
    std::vector<Codec::Frames> streams;
    for (int index = 0; index < count; ++index) {
      void* state = states.emplace_back(backend_->allocate(silence.size())).data();
      backend_->upload(state, silence.data(), silence.size());
      streams.push_back({state, kMostFrames, frames, codes_.data(), true});
    }
    report(fmt::format("decode {} x {}", count, frames), count * frames,
           [&] { codec_.decode(streams).get(); });
  }

  void time_encoding() {
    const int frames = codec_.frames_per_pass();
    std::vector<float> clip(static_cast<size_t>(frames) * codec_.shape().frame_samples);
    for (size_t i = 0; i < clip.size(); ++i) clip[i] = std::sin(static_cast<float>(i) / 9);
    const Buffer state = backend_->allocate(codec_.encoder_state_bytes());
    report(fmt::format("encode 1 x {}", frames), frames, [&] { codec_.encode(state.data(), 0, clip).get(); });
  }

  static void report(const std::string& name, int frames, FunctionRef<void()> work) {
    const double time = milliseconds(work);
    fmt::print("{:16} {:8.2f} ms {:8.0f} frames/s\n", name, time, 1000 * frames / time);
  }

  std::unique_ptr<Backend> backend_;
  Codec codec_;
  std::vector<int32_t> codes_;
};

}  // namespace
}  // namespace treadle

int main(int count, char** arguments) try {
  using treadle::Bench;
  if (count < 2 || count > 4 || (count == 4 && arguments[3] != std::string_view("deterministic")))
    throw std::invalid_argument("usage: bench_codec DEVICE [THREADS [deterministic]]");
  const int threads = count > 2 ? std::stoi(arguments[2]) : 0;
  Bench bench(arguments[1], {.threads = threads, .deterministic = count == 4});
  bench.run();
  constexpr int kChecked = 3;
  const std::vector<float> expected = Bench("reference", {.threads = threads}).first_frames(kChecked);
  fmt::print("relative error of {} frames: {:.4f}\n", kChecked,
             treadle::relative_error(bench.first_frames(kChecked), expected));
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
