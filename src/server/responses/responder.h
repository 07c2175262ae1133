#pragma once

#include "server/block_responder.h"
#include "server/responses/toolbox.h"

namespace treadle {

/// Answers in the words of OpenAI's Responses API, where each block is an item of the output.
class ResponseResponder final : public BlockResponder {
 public:
  /// `history` is the whole conversation so far, to be stored with the response; empty to store nothing.
  ResponseResponder(const Call& call, Toolbox toolbox, StoredResponse history);

  std::string open() override;
  std::string keep_alive(const Usage& latest) override;
  std::string close(const Totals& totals) override;
  std::string fail(const ApiError& error) override;

 private:
  void on_begin(const ReplyBlock& block) override;
  void on_more(const ReplyBlock& block, std::string_view more) override;
  void on_end(const ReplyBlock& block) override;
  Json conclude(const Totals& totals) override;

  bool is_custom(const ReplyBlock& block) const;
  std::string item_id(const ReplyBlock& block) const;
  Json item(const ReplyBlock& block, std::string_view status) const;
  void emit_numbered(std::string_view type, Json data);
  void emit_response(std::string_view type);
  void emit_item(std::string_view type, const ReplyBlock& block, Json content);
  /// An event about the inside of an item.
  void emit_within(std::string_view type, const ReplyBlock& block, const char* key, Json value);

  ResponseStore& store_;
  std::string tenant_;
  std::string request_id_;
  Toolbox toolbox_;
  StoredResponse history_;
  Json response_;
  CustomInput custom_input_;
  int sequence_number_ = 0;
};

}  // namespace treadle
