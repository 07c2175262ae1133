#pragma once

#include "server/generation.h"

namespace treadle {

/// A stretch of a reply that is all of one kind.
struct ReplyBlock {
  enum class Kind : uint8_t { reasoning, text, call };

  Kind kind;
  size_t index;
  std::string content;  ///< So far. Of a call, its arguments.
  std::string call_id;
  std::string name;
  bool complete = false;  ///< Once it has ended: whether it was not cut short.
};

/// For the protocols whose one reply is a list of blocks, each of which ends before the next begins.
class BlockResponder : public Responder {
 public:
  Json whole(std::span<const Reply> replies, const Totals& totals) final;
  std::string event(const Event& event) override;

 protected:
  virtual void on_begin(const ReplyBlock& block) = 0;
  /// The block's content ends with `more` already.
  virtual void on_more(const ReplyBlock& block, std::string_view more) = 0;
  virtual void on_end(const ReplyBlock& block) = 0;
  /// The whole answer, once all blocks have ended.
  virtual Json conclude(const Totals& totals) = 0;

  /// Queues a server-sent event that bears its type both as its name and in its data.
  void emit(std::string_view type, const Json& data);
  std::string take_frames() { return std::exchange(frames_, {}); }

  Finish finish() const { return finish_; }
  const std::string& stop_string() const { return stop_string_; }

 private:
  void add_words(ReplyBlock::Kind kind, std::string_view words);
  void add_to_call(const ToolCallDelta& delta);
  void begin(ReplyBlock::Kind kind, std::string call_id = {}, std::string name = {});
  void extend(std::string_view more);
  void end(bool complete);
  bool in_call() const { return open_ && open_->kind == ReplyBlock::Kind::call; }

  std::optional<ReplyBlock> open_;
  size_t blocks_ = 0;
  size_t calls_ = 0;
  std::string after_call_;  // Text that came while a call was open.
  std::string frames_;
  Finish finish_ = Finish::stop;
  std::string stop_string_;
};

}  // namespace treadle
