#pragma once

#include "engine/settings.h"
#include "models/drafters/drafter_source.h"
#include "treadle/info.h"
#include "treadle/options.h"

namespace treadle {

/// Throws for what is wrong with the draft options whatever the model.
void check_draft_options(const LoadOptions& options);

/// Gives a model what the options ask for to draft with. Where that does not fit, it warns and gives nothing.
class Drafting {
 public:
  struct Target {
    std::string folder;  ///< Empty for random weights.
    Config config;
    CacheSettings cache;
    std::optional<Quantisation> quantisation;
  };

  Drafting(const LoadOptions& options, Target target) : options_(options), target_(std::move(target)) {}

  /// Opens the drafter, tries it on a model that is built without weights, and fills in the draft fields.
  void plan(LoadedNetwork& model, Backend& planner, ModelInfo& info);

  /// These follow `plan`.
  void attach(LoadedNetwork& model, Backend& backend) const;
  DraftSettings settings() const { return {options_.draft_kind == "ngram", options_.draft_tokens}; }
  /// The checkpoint of a drafter that writes into the model's own pages, if there is one.
  const Checkpoint* page_writer() const { return drafter_ ? drafter_->checkpoint() : nullptr; }

 private:
  std::optional<Quantisation> quantisation() const;
  void open(const std::string& folder);
  void open_model(const std::string& folder);
  void report_oddities(const Checkpoint& checkpoint) const;

  const LoadOptions& options_;
  Target target_;
  std::optional<DrafterSource> drafter_;
  std::unique_ptr<Checkpoint> model_;
};

}  // namespace treadle
