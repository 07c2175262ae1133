#pragma once

#include "checkpoint/config.h"

namespace treadle {

/// How a model's images and sounds are prepared, from processor_config.json and preprocessor_config.json. It
/// travels within the config of a model whose towers are to be loaded.
struct ProcessorConfig {
  /// The config with the files from its folder in it; unchanged if there is neither.
  static Config attach(const Config& model, const std::string& folder);
  static bool is_attached(const Config& model);
  /// A config from which only the language model is built.
  static Config detach(const Config& model);
  static ProcessorConfig of(const Config& model);
  /// All of the settings, to tell when they change.
  static std::string text_of(const Config& model);

  Config general;
  Config images;
  Config audio;
};

}  // namespace treadle
