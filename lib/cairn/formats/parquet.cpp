// The module libcairn_parquet.so. Hugging Face stores an image as a struct of `bytes` and `path`,
// and the names of the classes as JSON in the file's metadata.
#include <arrow/array.h>
#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/memory_pool.h>
#include <arrow/scalar.h>
#include <arrow/table.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "cairn/formats/shard.h"

namespace cairn {
namespace {

// NOLINTNEXTLINE(misc-multiple-inheritance): Arrow's own class has several bases
class ArrowInput final : public arrow::io::RandomAccessFile {
 public:
  ArrowInput(const ShardFile& file, arrow::MemoryPool* pool) : file_(file), pool_(pool) {}

  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }
  arrow::Result<int64_t> GetSize() override { return static_cast<int64_t>(file_.size); }
  arrow::Result<int64_t> Tell() const override { return offset_; }
  arrow::Status Seek(int64_t offset) override {
    if (offset < 0) return arrow::Status::IOError("it points before its own start");
    offset_ = offset;
    return arrow::Status::OK();
  }

  arrow::Result<int64_t> Read(int64_t count, void* into) override {
    const auto size = static_cast<int64_t>(file_.size);
    if (offset_ < 0 || offset_ > size || count < 0 || count > size - offset_) {
      return arrow::Status::IOError("it points past its own end");
    }
    try {
      file_.read(static_cast<uint64_t>(offset_),
                 {static_cast<char*>(into), static_cast<size_t>(count)});
    } catch (...) {
      unreadable_ = std::current_exception();
      return arrow::Status::IOError("it cannot be read");
    }
    offset_ += count;
    return count;
  }

  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t count) override {
    if (const int64_t within = offset_ - held_from_;
        held_ && within >= 0 && count >= 0 && count <= held_->size() - within) {
      offset_ += count;
      return arrow::SliceBuffer(held_, within, count);
    }
    ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> buffer,
                          arrow::AllocateBuffer(count, pool_));
    ARROW_RETURN_NOT_OK(Read(count, buffer->mutable_data()));
    return buffer;
  }

  /// Reads a range at once, from which later reads are served.
  arrow::Status hold(int64_t start, int64_t end) {
    held_.reset();
    held_from_ = offset_ = start;
    return Read(end - start).Value(&held_);
  }

  void require(const arrow::Status& status) const {
    if (unreadable_) std::rethrow_exception(unreadable_);
    if (status.IsOutOfMemory()) {
      throw std::runtime_error("it is damaged, or expands to more than the limit: " +
                               status.message());
    }
    if (!status.ok()) {
      throw std::runtime_error("it is cut short, damaged or not Parquet: " + status.message());
    }
  }

 private:
  const ShardFile& file_;
  arrow::MemoryPool* pool_;
  int64_t offset_ = 0;
  std::shared_ptr<arrow::Buffer> held_;
  int64_t held_from_ = 0;
  std::exception_ptr unreadable_;
};

bool holds_bytes(const arrow::DataType& type) {
  return type.id() == arrow::Type::BINARY || type.id() == arrow::Type::LARGE_BINARY ||
         type.id() == arrow::Type::BINARY_VIEW;
}

bool holds_images(const arrow::Field& field) {
  return holds_bytes(*field.type()) ||
         std::ranges::any_of(field.type()->fields(), [](const auto& part) {
           return part->name() == "bytes" && holds_bytes(*part->type());
         });
}

/// Returns the bytes or the text in a cell, which are empty if it is null or of another type.
std::string_view bytes_in(const arrow::Array* column, int64_t row) {
  if (column == nullptr || column->IsNull(row)) return {};
  if (const auto* cells = dynamic_cast<const arrow::BinaryArray*>(column)) {
    return cells->GetView(row);
  }
  if (const auto* cells = dynamic_cast<const arrow::LargeBinaryArray*>(column)) {
    return cells->GetView(row);
  }
  const auto* cells = dynamic_cast<const arrow::BinaryViewArray*>(column);
  return cells == nullptr ? std::string_view() : cells->GetView(row);
}

class ParquetShard {
 public:
  explicit ParquetShard(const ShardFile& file)
      : pool_(arrow::system_memory_pool(),
              static_cast<int64_t>(std::min(4 * kMaxShardBlockBytes, most_expanded_bytes(file)))),
        input_(std::make_shared<ArrowInput>(file, &pool_)) {
    parquet::ReaderProperties settings(&pool_);
    settings.set_page_checksum_verification(true);
    // Each entry of a list in the metadata takes a byte of the file at least.
    settings.set_thrift_container_size_limit(
        static_cast<int32_t>(std::min<uint64_t>(file.size, 1'000'000)));
    settings.set_thrift_string_size_limit(
        static_cast<int32_t>(std::min<uint64_t>(file.size, 100'000'000)));
    parquet::ArrowReaderProperties arrow_settings(/*use_threads=*/false);
    arrow_settings.set_pre_buffer(false);
    parquet::arrow::FileReaderBuilder builder;
    input_->require(builder.Open(input_, settings));
    reader_ = take(builder.memory_pool(&pool_)->properties(arrow_settings)->Build());
    read_features();
    if (file.has_masks) {
      mask_ = &choose(file.label_column, "label", [](const arrow::Field& field) {
        const std::string& name = field.name();
        return holds_images(field) && (name == "mask" || name == "label" || name == "annotation");
      });
    }
    image_ = &choose(file.image_column, "image", [this](const arrow::Field& field) {
      return holds_images(field) && (mask_ == nullptr || &field != mask_->field.get());
    });
    for (const Column& column : reader_->manifest().schema_fields) {
      if (column.field->name() == file.group_column && column.is_leaf()) group_ = &column;
    }
    if (!file.has_labels) return;
    label_ = &choose(file.label_column, "label",
                     [this, takes_numbers = file.has_numbers](const arrow::Field& field) {
                       return !names_of(field.name()).empty() || field.name() == "label" ||
                              field.name() == "labels" || field.name() == "class" ||
                              field.name() == "cls" || (takes_numbers && field.name() == "target");
                     });
    const arrow::DataType& type = *label_->field->type();
    const bool is_list = type.id() == arrow::Type::LIST || type.id() == arrow::Type::LARGE_LIST;
    const arrow::DataType& one = is_list && file.has_label_lists ? *type.field(0)->type() : type;
    if (one.num_fields() > 0 || holds_bytes(one)) {
      throw std::runtime_error("the column \"" + label_->field->name() + "\" holds " +
                               type.ToString() + ", and not one class; set data.label_column" +
                               (is_list && !file.has_label_lists ? ", or task: multilabel" : ""));
    }
  }

  int groups() const { return reader_->num_row_groups(); }

  ShardBlock block(int group) const {
    const auto facts = metadata().RowGroup(group);
    ShardBlock found{.place = static_cast<uint64_t>(group)};
    for (const int leaf : leaves()) {
      found.bytes += static_cast<uint64_t>(facts->ColumnChunk(leaf)->total_uncompressed_size());
    }
    constexpr int64_t kMaxRows = 10'000'000;
    if (found.bytes > kMaxShardBlockBytes || facts->num_rows() > kMaxRows) {
      throw std::runtime_error(
          "it has a row group of over 1 GiB or ten million rows; write it with a smaller "
          "row_group_size, such as 100");
    }
    return found;
  }

  void visit_group(int group, const SampleVisitor& visit) {
    read_columns_at_once(group);
    const auto table = take(reader_->ReadRowGroup(group, leaves()));
    input_->require(table->ValidateFull());
    int64_t number = 0;
    for (arrow::TableBatchReader batches(*table); const auto batch = take(batches.Next());) {
      std::shared_ptr<arrow::Array> images = batch->GetColumnByName(image_->field->name());
      const auto labels =
          label_ == nullptr ? nullptr : batch->GetColumnByName(label_->field->name());
      const auto groups =
          group_ == nullptr ? nullptr : batch->GetColumnByName(group_->field->name());
      auto masks = mask_ == nullptr ? nullptr : batch->GetColumnByName(mask_->field->name());
      if (const auto parts = std::dynamic_pointer_cast<arrow::StructArray>(masks)) {
        masks = parts->GetFieldByName("bytes");
      }
      std::shared_ptr<arrow::Array> paths;
      if (const auto parts = std::dynamic_pointer_cast<arrow::StructArray>(images)) {
        images = parts->GetFieldByName("bytes");
        paths = parts->GetFieldByName("path");
      }
      for (int64_t row = 0; row < batch->num_rows(); ++row, ++number) {
        const std::string place =
            "row " + std::to_string(number) + " of group " + std::to_string(group);
        const std::string_view path = bytes_in(paths.get(), row);
        const std::string_view image = bytes_in(images.get(), row);
        if (image.empty() && !path.empty()) {
          throw std::runtime_error(place + " has the path of an image, and not its bytes; " +
                                   "save the set with its images embedded");
        }
        const std::string label = label_in(labels.get(), row);
        visit({.name = path.empty() ? place : path,
               .image = image,
               .label = label,
               .group = label_in(groups.get(), row),
               .mask = bytes_in(masks.get(), row)});
      }
    }
  }

  ShardSummary summary() const {
    ShardSummary found;
    if (label_ != nullptr) found.class_names = names_of(label_->field->name());
    for (const Column& column : reader_->manifest().schema_fields) {
      if (&column != image_ && &column != label_ && &column != mask_ && &column != group_) {
        found.unused_columns.push_back(column.field->name());
      }
    }
    return found;
  }

 private:
  using Column = parquet::arrow::SchemaField;

  template <class Value>
  Value take(arrow::Result<Value>&& result) const {
    input_->require(result.status());
    return std::move(result).ValueUnsafe();
  }

  const parquet::FileMetaData& metadata() const { return *reader_->parquet_reader()->metadata(); }

  /// That is one request to a bucket. It is not worth it if large columns lie between them.
  void read_columns_at_once(int group) {
    const auto facts = metadata().RowGroup(group);
    const int64_t size = take(input_->GetSize());
    int64_t start = size;
    int64_t end = 0;
    int64_t needed = 0;
    for (const int leaf : leaves()) {
      const auto chunk = facts->ColumnChunk(leaf);
      const bool has_dictionary =
          chunk->has_dictionary_page() && chunk->dictionary_page_offset() > 0;
      const int64_t first = std::clamp<int64_t>(
          has_dictionary ? chunk->dictionary_page_offset() : chunk->data_page_offset(), 0, size);
      const int64_t bytes = std::clamp<int64_t>(chunk->total_compressed_size(), 0, size - first);
      start = std::min(start, first);
      end = std::max(end, first + bytes);
      needed += bytes;
    }
    if (start < end && end - start < 2 * needed) input_->require(input_->hold(start, end));
  }

  std::string label_in(const arrow::Array* column, int64_t row) const {
    if (column == nullptr || column->IsNull(row)) return "";
    if (const auto* coded = dynamic_cast<const arrow::DictionaryArray*>(column)) {
      return label_in(coded->dictionary().get(), coded->GetValueIndex(row));
    }
    const auto cell = take(column->GetScalar(row));
    const auto* list = dynamic_cast<const arrow::BaseListScalar*>(cell.get());
    if (list == nullptr) return cell->ToString();
    nlohmann::json parts = nlohmann::json::array();
    for (int64_t i = 0; i < list->value->length(); ++i) {
      parts.push_back(label_in(list->value.get(), i));
    }
    return parts.dump();
  }

  void read_features() {
    const auto& pairs = metadata().key_value_metadata();
    if (!pairs || !pairs->Contains("huggingface")) return;
    description_ =
        nlohmann::json::parse(take(pairs->Get("huggingface")), nullptr, /*allow_exceptions=*/false);
  }

  std::vector<std::string> names_of(const std::string& column) const {
    const nlohmann::json* found = &description_;
    for (const char* key : {"info", "features", column.c_str(), "names"}) {
      // The description of a list has that of its entries within.
      if (found->is_array() && found->size() == 1) found = &found->front();
      if (found->contains("_type") && found->contains("feature")) found = &found->at("feature");
      if (!found->contains(key)) return {};
      found = &found->at(key);
    }
    return found->is_array() ? found->get<std::vector<std::string>>() : std::vector<std::string>();
  }

  const Column& choose(const std::optional<std::string>& name, const std::string& what,
                       const std::function<bool(const arrow::Field&)>& is_usual) const {
    constexpr size_t kMaxMessageLength = 500;
    std::vector<const Column*> found;
    std::string names;
    for (const Column& column : reader_->manifest().schema_fields) {
      if (name ? column.field->name() == *name : is_usual(*column.field)) found.push_back(&column);
      if (names.size() < kMaxMessageLength) {
        names += (names.empty() ? "" : ", ") + column.field->name();
      }
    }
    if (found.size() != 1 || (what == "image" && !holds_images(*found.front()->field))) {
      throw std::runtime_error("cannot tell which of its columns (" + names + ") has the " + what +
                               "; set data." + what + "_column to one that does");
    }
    return *found.front();
  }

  std::vector<int> leaves() const {
    std::vector<int> indices;
    for (const Column* column : {image_, label_, mask_, group_ == label_ ? nullptr : group_}) {
      if (column == nullptr) continue;
      if (column->is_leaf()) indices.push_back(column->column_index);
      for (const Column& part : column->children) {
        if (part.is_leaf()) indices.push_back(part.column_index);
      }
    }
    return indices;
  }

  arrow::CappedMemoryPool pool_;
  std::shared_ptr<ArrowInput> input_;
  std::unique_ptr<parquet::arrow::FileReader> reader_;
  nlohmann::json description_;
  const Column* image_ = nullptr;
  const Column* label_ = nullptr;
  const Column* mask_ = nullptr;
  const Column* group_ = nullptr;
};

ShardSummary scan_parquet(const ShardFile& file, const SampleVisitor& visit,
                          const std::function<void(const ShardBlock&)>& end_block) {
  ParquetShard shard(file);
  for (int group = 0; group < shard.groups(); ++group) {
    const ShardBlock block = shard.block(group);
    shard.visit_group(group, visit);
    end_block(block);
  }
  return shard.summary();
}

void read_parquet(const ShardFile& file, const ShardBlock& block, const SampleVisitor& visit) {
  ParquetShard(file).visit_group(static_cast<int>(block.place), visit);
}

}  // namespace
}  // namespace cairn

extern "C" const cairn::ShardReader kCairnParquetReader{.scan = cairn::scan_parquet,
                                                        .read = cairn::read_parquet};
