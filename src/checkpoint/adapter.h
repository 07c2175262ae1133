#pragma once

#include <map>

#include "checkpoint/adapter_config.h"
#include "checkpoint/low_rank.h"
#include "checkpoint/matrix_shape.h"

namespace treadle {

/// A LoRA folder from mlx-lm, mlx-vlm or PEFT. Opening it reads only the config and the header.
class Adapter {
 public:
  /// How a model uses a matrix.
  struct Use : MatrixShape {
    bool is_table = false;     ///< An embedding, whose factors are stored otherwise.
    bool is_tied = false;      ///< It serves as both the embedding and the head.
    bool interleaved = false;  ///< Where gate and up experts are fused, their rows alternate.
  };

  Adapter(const std::string& folder, const Config& model);

  /// MLX's change to an embedding is also a change to its tied head; PEFT treats the two apart.
  bool follows_ties() const { return !config_.is_peft(); }
  /// Reads the change to a module that has MLX's name, scale included. Throws if the shapes do not fit.
  LowRank change_to(const std::string& module, const Use& use);
  /// Once a model is built: throws if it had no use for some tensor.
  void check_all_used() const;
  /// The weights as float32 with the change that the model asked for, or `source` itself if there is none.
  SharedSource fused(const std::string& module, SharedSource source);
  /// Throws unless fusing would give the model that running the adapter does.
  void check_fusable() const;

  /// Differs between adapters that compute differently, wherever they lie.
  std::string fingerprint() const;

 private:
  /// The two tensors of one module, in the order in which they meet its input.
  struct Pair {
    std::string module;  ///< As the file names it.
    StoredTensor first;
    StoredTensor second;
  };

  void add(const std::string& name, const StoredTensor& tensor);
  LowRank read(const Pair& pair, const Use& use) const;
  LowRank take(const std::string& key, const Use& use);
  /// PEFT adapts a stack either as modules of single experts, or as a bare parameter with gate and up fused.
  LowRank take_one_by_one(const std::string& key, const Use& use);
  LowRank take_parameter(const std::string& key, const Use& use);

  AdapterConfig config_;
  std::map<std::string, Pair> pairs_;
  std::map<std::string, Use> taken_;  ///< By the keys of `pairs_`.
  std::map<std::string, Use> uses_;   ///< By the model's names.
};

}  // namespace treadle
