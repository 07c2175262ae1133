#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/tokenizer_file.h"
#include "text/tokenizer/vocabulary.h"

namespace treadle::tokenizer {

/// The "model" of tokenizer.json: byte-pair encoding.
class Bpe {
 public:
  explicit Bpe(const TokenizerFile& file);

  const Vocabulary& vocabulary() const { return vocabulary_; }

  /// Encodes words one after another, reusing its working memory. Each thread needs its own.
  class Encoder {
   public:
    /// No merge gives an id that is set in `barred`, which may be shorter than the vocabulary.
    Encoder(const Bpe& model, const std::vector<bool>& barred) : model_(model), barred_(barred) {}

    /// Takes O(n log n) time, as a SentencePiece "word" is the whole text.
    void append_ids(std::string_view word, std::vector<int32_t>& ids);

   private:
    /// A node of a linked list. Merging keeps the left symbol and unlinks the right one.
    struct Symbol {
      int32_t id;
      int32_t previous;
      int32_t next;
    };
    struct Candidate {
      int32_t rank;
      int32_t left;
      int32_t merged;

      bool operator>(const Candidate& other) const {
        return rank != other.rank ? rank > other.rank : left > other.left;
      }
    };

    bool is_barred(int32_t id) const { return static_cast<size_t>(id) < barred_.size() && barred_[id]; }
    void add_symbol(int32_t id);
    bool add_bytes(std::string_view character);
    void add_characters(std::string_view word);
    std::optional<Candidate> candidate_at(int32_t left) const;
    void consider(int32_t left);
    void merge_all();

    const Bpe& model_;
    const std::vector<bool>& barred_;
    std::vector<Symbol> symbols_;
    std::vector<Candidate> heap_;
  };

 private:
  struct Merge {
    int32_t left = -1;
    int32_t right = -1;
    int32_t rank = 0;
    int32_t merged = -1;
  };

  void read_merges(const TokenizerFile& file);
  /// Where the pair is, or the free slot where it belongs.
  size_t locate(int32_t left, int32_t right) const;

  Vocabulary vocabulary_;
  std::vector<Merge> merges_;                         ///< Open addressing.
  std::array<std::optional<int32_t>, 256> byte_ids_;  ///< Filled only with byte fallback.
  std::optional<int32_t> unknown_id_;
  std::string inner_prefix_;
  std::string final_suffix_;
  bool fuse_unknown_ = false;
  bool ignore_merges_ = false;
};

}  // namespace treadle::tokenizer
