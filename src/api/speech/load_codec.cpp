#include "api/speech/load_codec.h"

#include "core/error.h"
#include "models/speech/codec.h"
#include "models/speech/speech_network.h"

namespace treadle {

void load_codec(LoadedNetwork& model, Backend& backend, const std::string& folder, const Config& config) {
  const SpeechNetwork* network = as_speech(*model.network);
  if (network == nullptr) return;
  model.codec =
      std::make_shared<Codec>(*(folder.empty() ? random_codec() : open_codec(folder, config)), backend);
  const size_t codebooks = model.codec->shape().codebook_sizes.size();
  if (std::cmp_not_equal(codebooks, network->alphabet().codes)) {
    fail("the codec in {} has {} codebooks, but the model draws {} codes a frame; use the model's own",
         folder, codebooks, network->alphabet().codes);
  }
}

void describe_speech(const LoadedNetwork& model, ModelInfo& info) {
  if (!model.codec) return;
  const Codec& codec = *model.codec;
  const SpeechNetwork& network = *as_speech(*model.network);
  info.vocabulary = network.tokens();
  info.parameters += codec.parameters();
  info.scratch_bytes += codec.scratch_bytes() + codec.encoder_state_bytes() + codec.decoder_state_bytes();
  info.speech_rate = codec.shape().sample_rate;
  info.frame_samples = codec.shape().frame_samples;
  info.frame_codes = network.alphabet().codes;
}

}  // namespace treadle
