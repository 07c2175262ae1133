#include "engine/speech/speech_job.h"

#include <xxhash.h>

namespace treadle {

Job speech_job(Job job, std::shared_ptr<SpeechListener> listener) {
  const std::span<const SpeechRow> rows = listener->task().prompt;
  job.listener = std::move(listener);
  for (const SpeechRow& row : rows) job.prompt.push_back(row.token);
  RowKeys keys(rows[0]);
  for (const SpeechRow& row : rows.subspan(1)) job.keys.push_back(keys.add(row));
  return job;
}

int32_t RowKeys::add(const SpeechRow& row) {
  hash_ = XXH3_64bits_withSeed(&row, sizeof row, hash_);
  return static_cast<int32_t>(hash_ >> 33);
}

}  // namespace treadle
