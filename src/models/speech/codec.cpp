#include "models/speech/codec.h"

#include <algorithm>

#include "checkpoint/edited_matrix.h"
#include "core/arithmetic.h"
#include "core/error.h"
#include "models/speech/codec_chain.h"

namespace treadle {
namespace {

using fmt::format;

int window_of(const Config& settings, std::string_view key, int published) {
  return settings.has(key) ? settings.size_within(key, 1, RingAttentionOp::kMaxWindow) : published;
}

CodecChain load_decoder(const CodecLoader& loader, int width, int pass_frames) {
  const CodecWeights& weights = loader.weights();
  CodecChain chain(1, width, pass_frames);
  chain.add_transformer(loader, "post", window_of(weights.settings(), "window_size", 128));
  for (int index = 0; weights.has(format("up{}.cnx.gamma", index)); ++index) {
    chain.add_upsampling(loader, format("up{}", index), "");
    chain.add_convnext(loader, format("up{}.cnx", index));
  }
  chain.add_convolution(loader, "dec.in", "");
  for (int index = 0; weights.has(format("dec.b{}.alpha", index)); ++index) {
    const std::string block = format("dec.b{}", index);
    chain.add_upsampling(loader, block + ".up", block + ".alpha");
    chain.add_residual_units(loader, block);
  }
  chain.add_convolution(loader, "dec.out", "dec.out.alpha");
  if (chain.channels() != 1)
    weights.reject("dec.out.w", format("makes {} channels of sound, not one", chain.channels()));
  return chain;
}

CodecChain load_encoder(const CodecLoader& loader, int width, int frame_samples, int pass_frames) {
  const CodecWeights& weights = loader.weights();
  CodecChain chain(frame_samples, 1, pass_frames);
  chain.add_convolution(loader, "enc.in", "");
  for (int index = 0; weights.has(format("enc.b{}.alpha", index)); ++index) {
    const std::string block = format("enc.b{}", index);
    chain.add_residual_units(loader, block);
    chain.add_downsampling(loader, block + ".down", block + ".alpha", 2);
    if (weights.has(block + ".tr.norm"))
      chain.add_transformer(loader, block + ".tr", window_of(weights.settings(), "encoder_window_size", 512));
  }
  chain.add_convolution(loader, "enc.out", "enc.out.alpha");
  for (int index = 0; weights.has(format("down{}.cnx.gamma", index)); ++index) {
    chain.add_downsampling(loader, format("down{}", index), "", 1);
    chain.add_convnext(loader, format("down{}.cnx", index));
  }
  if (chain.rate() != 1 || chain.channels() != width) {
    weights.reject("enc.out.w",
                   format("leads to {} rows of {} channels for each frame, but the decoder takes one of {}",
                          chain.rate(), chain.channels(), width));
  }
  chain.add_transformer(loader, "pre", window_of(weights.settings(), "window_size", 128));
  return chain;
}

std::vector<int> codebook_sizes(const CodecWeights& weights) {
  std::vector<int> sizes;
  do {
    sizes.push_back(weights.matrix(format("vq{}.codebook_n", sizes.size()))->rows());
  } while (weights.has(format("vq{}.in_w", sizes.size())));
  return sizes;
}

Codebooks load_codebooks(const CodecLoader& loader, const std::vector<int>& sizes, int width) {
  // Ten times the published codec's. Fish Audio's file holds only its factors, and so sets it no bound.
  constexpr int kLargestTable = 1 << 27;
  const CodecWeights& weights = loader.weights();
  const int key_dim = weights.size("vq0.in_b");
  if (key_dim > Codebooks::kMaxKeyDim)
    weights.reject("vq0.in_b", format("has more than {} numbers", Codebooks::kMaxKeyDim));
  std::vector<int32_t> starts = {0};
  std::vector<float> keys;
  std::vector<float> projections;
  std::vector<float> biases;
  for (size_t book = 0; book < sizes.size(); ++book) {
    const std::string name = format("vq{}", book);
    if (sizes[book] > kLargestTable / width - starts.back())
      weights.reject(name + ".codebook_n", "makes the codebooks too large");
    starts.push_back(starts.back() + sizes[book]);
    std::ranges::copy(read_values(*weights.matrix(name + ".codebook_n", sizes[book], key_dim)),
                      std::back_inserter(keys));
    std::ranges::copy(read_values(*weights.matrix(name + ".in_w", key_dim, width)),
                      std::back_inserter(projections));
    std::ranges::copy(weights.values(name + ".in_b", key_dim), std::back_inserter(biases));
  }
  return {.count = static_cast<int>(sizes.size()),
          .starts = loader.upload(starts),
          .entries = loader.upload(read_values(*weights.matrix("rvq.table", starts.back(), width))),
          .key_dim = key_dim,
          .keys = loader.upload(keys),
          .projections = loader.upload(projections),
          .biases = loader.upload(biases)};
}

/// For each frame of the streams, where its codes are in the back end's memory.
const int32_t* const* locate_codes(const CodecPass& pass, std::span<const Codec::Frames> streams,
                                   ptrdiff_t frame_codes) {
  std::vector<int32_t> from_host;
  for (const Codec::Frames& stream : streams) {
    if (stream.codes_on_host)
      std::copy_n(stream.codes, stream.count * frame_codes, std::back_inserter(from_host));
  }
  const int32_t* uploaded = pass.upload(from_host);
  std::vector<const int32_t*> places;
  for (const Codec::Frames& stream : streams) {
    const int32_t* codes =
        stream.codes_on_host ? std::exchange(uploaded, uploaded + stream.count * frame_codes) : stream.codes;
    for (int frame = 0; frame < stream.count; ++frame) places.push_back(codes + frame * frame_codes);
  }
  return pass.upload(places);
}

}  // namespace

std::shared_ptr<const CodecWeights> open_codec(const std::string& folder, const Config& model) {
  const std::optional<std::string> path = find_codec_file(folder);
  if (!path) fail("{}/codec.pth is missing, and there is no codec.safetensors either; download it", folder);
  return std::make_shared<CodecWeights>(read_codec(*path, model.child("codec_config")));
}

std::shared_ptr<const CodecWeights> random_codec() {
  return std::make_shared<CodecWeights>(random_codec_weights());
}

struct Codec::Parts {
  Parts(const CodecWeights& weights, Backend& device)
      : backend(device),
        // A CPU has read the weights often enough by then, and others would notice a longer pass.
        pass_frames(device.activation_type() == DType::f32 ? 16 : 128),
        width(weights.size("post.norm")),
        decoder(load_decoder({weights, device, parameters}, width, pass_frames)),
        encoder(load_encoder({weights, device, parameters}, width, decoder.rate(), pass_frames)),
        shape{weights.settings().size("sample_rate", 44'100), decoder.rate(), codebook_sizes(weights)},
        codebooks(load_codebooks({weights, device, parameters}, shape.codebook_sizes, width)),
        arena(device) {}

  std::unique_ptr<Readback> decode(std::span<const Frames> streams) {
    const CodecPass pass = decoder.begin(backend, arena, streams);
    pass.ops().dequantise(codebooks, locate_codes(pass, streams, codebooks.count), pass.signal(1, width));
    decoder.run(pass);
    const Tensor frames = pass.signal(1, shape.frame_samples);
    backend.elementwise({.input = frames, .activation = Activation::tanh, .output = frames});
    return pass.backend().read_back(frames.data, sizeof(float) * frames.rows * frames.cols);
  }

  std::unique_ptr<Readback> encode(const Frames& stream, std::span<const float> samples) {
    const CodecPass pass = encoder.begin(backend, arena, {&stream, 1});
    std::vector<float> whole_frames(static_cast<size_t>(stream.count) * shape.frame_samples);
    std::ranges::copy(samples, whole_frames.begin());
    backend.upload(pass.signal(shape.frame_samples, 1).data, whole_frames.data(),
                   sizeof(float) * whole_frames.size());
    const size_t count = static_cast<size_t>(stream.count) * codebooks.count;
    auto* codes = pass.take<int32_t>(count);
    pass.ops().quantise(codebooks, encoder.run(pass), codes);
    return pass.backend().read_back(codes, sizeof(int32_t) * count);
  }

  Backend& backend;
  int pass_frames;
  int width;
  Parameters parameters;
  CodecChain decoder;
  CodecChain encoder;
  CodecShape shape;
  Codebooks codebooks;
  Arena arena;
};

Codec::Codec(const CodecWeights& weights, Backend& backend)
    : parts_(std::make_unique<Parts>(weights, backend)) {}

Codec::~Codec() = default;

const CodecShape& Codec::shape() const {
  return parts_->shape;
}

size_t Codec::parameters() const {
  return parts_->parameters.count;
}

size_t Codec::decoder_state_bytes() const {
  return parts_->decoder.state_bytes();
}

size_t Codec::encoder_state_bytes() const {
  return parts_->encoder.state_bytes();
}

size_t Codec::scratch_bytes() const {
  // A GPU also keeps the parts of sums that it splits.
  const size_t partial_sums = parts_->backend.activation_type() == DType::f32 ? 0 : size_t{64} << 20;
  return std::max(parts_->decoder.scratch_bytes(), parts_->encoder.scratch_bytes()) + partial_sums;
}

int Codec::frames_per_pass() const {
  return parts_->pass_frames;
}

Pending<float> Codec::decode(std::span<const Frames> streams) {
  Pending<float> samples;
  std::vector<Frames> pass;
  int room = frames_per_pass();
  for (Frames rest : streams) {
    while (rest.count > 0) {
      const int count = std::min(rest.count, room);
      pass.emplace_back(rest).count = count;
      rest.past += count;
      rest.count -= count;
      rest.codes += ptrdiff_t{count} * parts_->codebooks.count;
      if ((room -= count) > 0) continue;
      samples.append(parts_->decode(std::exchange(pass, {})));
      room = frames_per_pass();
    }
  }
  if (!pass.empty()) samples.append(parts_->decode(pass));
  return samples;
}

Pending<int32_t> Codec::encode(void* state, int past, std::span<const float> samples) {
  const size_t frame_samples = shape().frame_samples;
  Pending<int32_t> codes;
  while (!samples.empty()) {
    const auto piece = samples.first(std::min(samples.size(), frames_per_pass() * frame_samples));
    const auto frames = static_cast<int>(divide_up(piece.size(), frame_samples));
    codes.append(parts_->encode({state, past, frames}, piece));
    past += frames;
    samples = samples.subspan(piece.size());
  }
  return codes;
}

}  // namespace treadle
