#pragma once

#include <functional>
#include <optional>

#include "checkpoint/config.h"
#include "checkpoint/strided_tensor.h"

namespace treadle {

/// The speech codec's weights under drama-rs's names and in its layout, whatever the file's.
///
/// Weight norm is folded in. A convolution is [output][tap][input]. One that spreads each row over several is
/// [phase][output][tap][input], with the latest tap first. "rvq.table" is what each code adds to a frame.
/// A transformer's "turns" are its stored RoPE table, which tells the size of a head.
class CodecWeights {
 public:
  /// The settings are what a model's `codec_config` holds.
  CodecWeights(std::string path, Config settings) : path_(std::move(path)), settings_(std::move(settings)) {}

  /// A source may hold a copy of its weights once it is read, so each use opens one of its own.
  void define(const std::string& name, std::string stored_name, std::function<SharedSource()> open);

  const Config& settings() const { return settings_; }
  bool has(const std::string& name) const { return entries_.contains(name); }
  SharedSource matrix(const std::string& name) const;
  SharedSource matrix(const std::string& name, int rows, int cols) const;
  /// How many numbers a tensor has.
  int size(const std::string& name) const;
  std::vector<float> values(const std::string& name, int count) const;

  /// Throws "<file>: tensor '<its name there>' <problem>".
  [[noreturn]] void reject(const std::string& name, std::string_view problem) const;

 private:
  struct Entry {
    std::string stored_name;
    std::function<SharedSource()> open;
  };

  std::string path_;
  Config settings_;
  std::map<std::string, Entry> entries_;
};

/// The path of a model folder's codec, if it has one.
std::optional<std::string> find_codec_file(const std::string& folder);
/// Reads the list of tensors in Fish Audio's codec.pth, or in a safetensors file with its names or
/// drama-rs's.
CodecWeights read_codec(const std::string& path, const Config& settings);
/// Of the published shape.
CodecWeights random_codec_weights();

}  // namespace treadle
