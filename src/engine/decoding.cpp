#include "engine/decoding.h"

#include "engine/diffusion/diffusion_decoding.h"
#include "engine/speech/speech_decoding.h"
#include "engine/token_decoding.h"

namespace treadle {

std::vector<std::unique_ptr<Decoding>> make_decodings(const DecodingTools& tools) {
  std::vector<std::unique_ptr<Decoding>> decodings;
  decodings.push_back(make_diffusion_decoding(tools));

  decodings.push_back(tools.model.codec ? make_speech_decoding(tools) : make_token_decoding(tools));
  return decodings;
}

}  // namespace treadle
