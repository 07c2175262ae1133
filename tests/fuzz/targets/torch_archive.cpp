// The ZIP and pickle readers. An input is an archive or, unless it starts with "PK", a pickle that is put
// into one, so that its length can change.

#include "checkpoint/torch_archive.h"

#include "checkpoint/edited_matrix.h"
#include "fuzz/harness/target.h"
#include "support/zip_files.h"

namespace treadle::fuzz {
namespace {

void run(std::string_view input) {
  const std::string file = input.starts_with("PK") ? std::string(input) : archive_of(std::string(input));
  for (const auto& [name, tensor] : read_torch_archive(scratch_file("codec.pth", file))) {
    const StoredTensor& stored = tensor.stored;
    require(stored.offset <= file.size() && stored.bytes <= file.size() - stored.offset,
            "a tensor lies within its file", name);
    if (stored.float_type() && stored.bytes > 0) read_values(*as_matrix(tensor));
  }
}

std::vector<std::string> seeds() {
  using pickled::dictionary, pickled::tensor;
  const std::string plain = dictionary("w", tensor(0, {2, 4}, {4, 1}));
  const std::string parameter =
      "ctorch._utils\n_rebuild_parameter\n(" + tensor(1, {3, 2}, {1, 3}) + "\x88}tR";
  return {plain,
          dictionary("state_dict", dictionary("w", parameter)),
          "}\x94(\x8c\x01w" + tensor(2, {}, {}) + "q\x05\x8c\x01vh\x05\x8c\x01n]K\x01" + "au",
          archive_of(plain),
          archive_of(plain, {.wide = true}),
          zip_of({{"a/byteorder", "little"}, {"a/data.pkl", "}."}})};
}

const Registration kTarget(
    {"torch_archive", run, seeds,
     "PK\1\2 PK\3\4 PK\5\6 PK\6\6 PK\6\7 /data.pkl data/0 byteorder state_dict OrderedDict "
     "_rebuild_parameter HalfStorage BFloat16Storage LongStorage \xFF\xFF\xFF\xFF \x8a\x08 "
     "( ) ] } t R Q b s u a e \x85 \x86 \x87 \x93 \x94"});

}  // namespace
}  // namespace treadle::fuzz
