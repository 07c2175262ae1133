#include "checkpoint/mlx_writer.h"

#include <algorithm>
#include <filesystem>

#include "checkpoint/codec_weights.h"
#include "checkpoint/draft_adapter.h"
#include "checkpoint/processor_config.h"
#include "core/arithmetic.h"
#include "core/error.h"
#include "core/staged_path.h"
#include "core/thread_pool.h"

namespace treadle {
namespace {

constexpr size_t kSliceWeights = 1 << 19;

using Entry = SafetensorsWriter::Entry;

/// A matrix or a vector, and the tensors that it becomes.
struct Item {
  std::string name;
  std::optional<WeightFormat> matrix_format;
  DType vector_type = DType::f32;
  std::vector<Entry> entries;
  size_t parameters = 0;

  size_t bytes() const {
    size_t total = 0;
    for (const Entry& entry : entries) total += entry.bytes();
    return total;
  }
};

std::optional<DType> configured_dtype(const Config& config) {
  const std::string name = config.text(config.spelling({"torch_dtype", "dtype"}), "");
  for (const DType type : {DType::f32, DType::f16, DType::bf16}) {
    if (name == name_of(type)) return type;
  }
  return std::nullopt;
}

SharedSource converted_matrix(Checkpoint& checkpoint, const std::string& module,
                              const Conversion& conversion) {
  SharedSource source = checkpoint.matrix(module, checkpoint.used_matrices().at(module));
  WeightFormat format = source->format();
  const DType dtype = conversion.dtype.value_or(format.is_mlx() ? format.dtype : DType::bf16);
  for (Adapter& adapter : checkpoint.adapters()) source = adapter.fused(module, std::move(source));
  if (is_mlx_packed(format) && !conversion.dequantize) {
    format.dtype = dtype;
    return source->format().is_dense() ? converted(std::move(source), format)
                                       : with_scale_type(std::move(source), dtype);
  }
  source = converted(std::move(source), WeightFormat::dense(dtype));
  if (!conversion.quantisation) return source;
  return checkpoint.quantised(module, std::move(source), *conversion.quantisation);
}

std::vector<Item> list_items(Checkpoint& checkpoint, const Conversion& conversion) {
  std::vector<Item> items;
  for (const auto& [module, shape] : checkpoint.used_matrices()) {
    const WeightFormat format = converted_matrix(checkpoint, module, conversion)->format();
    Item& item = items.emplace_back(Item{.name = module,
                                         .matrix_format = format,
                                         .parameters = static_cast<size_t>(shape.all_rows()) * shape.cols});
    if (format.is_dense()) {
      item.entries = {{module + ".weight", stored_name(format.dtype), shape.with_width(shape.cols)}};
      continue;
    }
    const bool affine = format.kind == WeightFormat::Kind::affine;
    const Shape groups = shape.with_width(shape.cols / format.group_size);
    item.entries = {{module + ".weight", "U32", shape.with_width(int64_t{shape.cols} * format.bits / 32)},
                    {module + ".scales", affine ? stored_name(format.dtype) : "U8", groups}};
    if (affine) item.entries.push_back({module + ".biases", stored_name(format.dtype), groups});
  }
  for (const std::string& name : checkpoint.used_values()) {
    const StoredTensor& stored = checkpoint.tensors().at(name);
    const DType stored_type = stored.float_type().value_or(DType::f32);
    const std::string_view uncast = checkpoint.quantisation_rules().never_cast;
    DType dtype =
        !uncast.empty() && name.ends_with(uncast) ? stored_type : conversion.dtype.value_or(stored_type);
    if (checkpoint.quantisation_rules().float32_vectors) dtype = DType::f32;
    const Entry entry{name, stored_name(dtype), stored.shape};
    items.push_back({name, std::nullopt, dtype, {entry}, entry.bytes() / size_of(dtype)});
  }
  for (Item& item : items) {
    for (Entry& entry : item.entries) entry.name = checkpoint.mlx_name(entry.name);
  }
  std::ranges::sort(items, {}, &Item::name);
  return items;
}

void write_matrix(const MatrixSource& source, const Item& item, const SafetensorsWriter& writer,
                  ThreadPool& pool) {
  const int slice = static_cast<int>(std::max<size_t>(1, kSliceWeights / source.cols()));
  pool.run(divide_up(source.rows(), slice), [&](int index, int) {
    const int first = index * slice;
    RowBlock block;
    source.read(first, std::min(slice, source.rows() - first), block);
    const std::vector<uint8_t>* arrays[] = {&block.values, &block.scales, &block.biases};
    for (size_t part = 0; part < item.entries.size(); ++part) {
      const std::vector<uint8_t>& array = *arrays[part];
      writer.write(item.entries[part].name, array.size() / block.rows * first, array.data(), array.size());
    }
  });
}

void write_vector(Checkpoint& checkpoint, const Item& item, const SafetensorsWriter& writer) {
  const std::vector<float> values = checkpoint.values(item.name, item.entries[0].shape);
  std::vector<uint8_t> bytes(item.bytes());
  from_floats(item.vector_type, values.data(), values.size(), bytes.data());
  writer.write(item.entries[0].name, 0, bytes.data(), bytes.size());
}

std::vector<std::span<const Item>> split_into_shards(std::span<const Item> items, size_t limit) {
  std::vector<std::span<const Item>> shards;
  while (!items.empty()) {
    size_t count = 1;
    for (size_t bytes = items[0].bytes(); count < items.size() && bytes + items[count].bytes() <= limit;
         ++count)
      bytes += items[count].bytes();
    shards.push_back(items.first(count));
    items = items.subspan(count);
  }
  return shards;
}

Json describe(const WeightFormat& format) {
  return Json::object(
      {{"group_size", format.group_size}, {"bits", format.bits}, {"mode", mode_name(format)}});
}

/// Null if nothing is packed. The format of the most weights is the general one.
Json quantization_of(const std::vector<Item>& items, const Checkpoint& checkpoint) {
  std::map<std::string, size_t> weights_by_format;
  for (const Item& item : items) {
    if (item.matrix_format && !item.matrix_format->is_dense())
      weights_by_format[describe(*item.matrix_format).dump()] += item.parameters;
  }
  if (weights_by_format.empty()) return {};
  const Json general = Json::parse(
      std::ranges::max_element(weights_by_format, {}, [](const auto& one) { return one.second; })->first);
  Json result = general;
  for (const Item& item : items) {
    if (!item.matrix_format || item.matrix_format->is_dense()) continue;
    if (const Json own = describe(*item.matrix_format); own != general)
      result.set(checkpoint.mlx_name(item.name), own);
  }
  return result;
}

Json config_for(const Checkpoint& checkpoint, const std::vector<Item>& items, const Conversion& conversion) {
  // Readers disagree on the default, so it is always stated.
  const bool tied =
      std::ranges::none_of(items, [](const Item& item) { return item.name.ends_with("_head"); });
  Json config = ProcessorConfig::detach(checkpoint.config()).with("tie_word_embeddings", tied).json();
  if (!ProcessorConfig::is_attached(checkpoint.config())) config.erase("vision_config");
  if (Json* text = config.find("text_config"); text != nullptr && text->is_object())
    text->erase("quantization_config");
  for (const char* key : {"quantization", "quantization_config", "compression_config", "_name_or_path"})
    config.erase(key);
  if (const Json quantization = quantization_of(items, checkpoint); !quantization.is_null()) {
    config.set("quantization", quantization);
    config.set("quantization_config", quantization);
  }
  for (const char* key : {"torch_dtype", "dtype"}) {
    if (conversion.dtype && config.find(key) != nullptr) config.set(key, name_of(*conversion.dtype));
  }
  return config;
}

void copy_text_files(const std::string& from, const std::string& to) {
  for (const auto& entry : std::filesystem::directory_iterator(from)) {
    const std::string name = entry.path().filename().string();
    const bool wanted = name.starts_with("tokenizer") || name.starts_with("chat_template") ||
                        name.starts_with("LICENSE") || name == "generation_config.json" ||
                        name == "special_tokens_map.json" || name == "added_tokens.json" ||
                        name == "vocab.json" || name == "merges.txt" ||
                        name.ends_with("processor_config.json");
    if (wanted && entry.is_regular_file())
      write_file(fmt::format("{}/{}", to, name), read_file(entry.path()));
    if (name == kDraftAdapterFolder && entry.is_directory())
      std::filesystem::copy(entry.path(), fmt::format("{}/{}", to, name));
  }
}

void copy_large_file(const std::string& path, const std::string& folder) {
  const File source = File::open(path);
  const File target = File::create(folder + path.substr(path.rfind('/')));
  std::vector<char> piece(size_t{8} << 20);
  for (uint64_t done = 0; done < source.size(); done += piece.size()) {
    piece.resize(std::min<uint64_t>(piece.size(), source.size() - done));
    source.read_at(done, piece.data(), piece.size());
    target.write_at(done, piece.data(), piece.size());
  }
  target.sync();
}

}  // namespace

ConversionResult write_mlx_folder(Checkpoint& checkpoint, const Conversion& requested,
                                  const std::string& folder, FunctionRef<void(size_t, size_t)> on_progress) {
  Conversion conversion = requested;
  if (!conversion.dtype) conversion.dtype = configured_dtype(checkpoint.config());
  const std::vector<Item> items = list_items(checkpoint, conversion);
  ConversionResult result;
  for (const Item& item : items) {
    result.parameters += item.parameters;
    result.bytes += item.bytes();
  }

  const std::optional<std::string> codec = find_codec_file(checkpoint.folder());
  StagedPath staged = StagedPath::folder(folder, result.bytes + (codec ? File::open(*codec).size() : 0));
  ThreadPool pool(conversion.threads);
  const auto shards = split_into_shards(items, conversion.shard_bytes);
  Json weight_map = Json::object();
  size_t done = 0;
  for (size_t index = 0; index < shards.size(); ++index) {
    const std::string file = shards.size() == 1
                                 ? "model.safetensors"
                                 : fmt::format("model-{:05}-of-{:05}.safetensors", index + 1, shards.size());
    std::vector<Entry> entries;
    for (const Item& item : shards[index])
      entries.insert(entries.end(), item.entries.begin(), item.entries.end());
    for (const Entry& entry : entries) weight_map.set(entry.name, file);
    const SafetensorsWriter writer(staged.path() + "/" + file, std::move(entries));
    for (const Item& item : shards[index]) {
      item.matrix_format
          ? write_matrix(*converted_matrix(checkpoint, item.name, conversion), item, writer, pool)
          : write_vector(checkpoint, item, writer);
      on_progress(done += item.bytes(), result.bytes);
    }
    writer.finish();
  }

  const Json totals = Json::object({{"total_size", result.bytes}, {"total_parameters", result.parameters}});
  write_file(staged.path() + "/model.safetensors.index.json",
             Json::object({{"metadata", totals}, {"weight_map", weight_map}}).dump(4) + "\n");
  copy_text_files(checkpoint.folder(), staged.path());
  if (codec) copy_large_file(*codec, staged.path());
  // Last, so that what a killed run leaves cannot be loaded.
  write_file(staged.path() + "/config.json", config_for(checkpoint, items, conversion).dump(4) + "\n");
  staged.commit();
  return result;
}

}  // namespace treadle
