#include <algorithm>

#include <cmath>
#include "cairn/core/hash.h"
#include "cairn/data/sources/class_names.h"
#include "cairn/data/sources/formats.h"
#include "cairn/data/sources/shards/block_reader.h"
#include "cairn/data/sources/shards/shard_access.h"
#include "cairn/data/sources/shards/shard_listing.h"
#include "cairn/data/sources/targets.h"

namespace cairn {
namespace {

class ShardDataset final : public Dataset {
 public:
  ShardDataset(const DatasetSource& source, std::string_view listing)
      : files_(source.files),
        config_(source.config),
        labels_(source.labels),
        list_(listing),
        largest_(std::ranges::max(list_.blocks, {}, &ShardListing::Block::memory).memory),
        options_(choose_options()),
        reader_([this](int64_t block) { return load(block); }, options_) {
    std::vector fields{Field::image(), list_.sets.empty() ? Field::label(list_.classes)
                                                          : Field::labels(list_.classes)};
    bool has_groups = false;
    for (size_t i = 1; i < list_.names.size(); i += 2) {
      has_groups = has_groups || !list_.names[i].empty();
    }
    if (has_groups) fields.push_back({.name = kGroupField, .kind = Field::Kind::kText});
    if (labels_ == Labels::kMask) {
      fields.erase(fields.begin() + 1);
      for (const char* name : {kMaskFileField, kMaskOriginField}) {
        fields.push_back({.name = name, .kind = Field::Kind::kText});
      }
    }
    set_fields(std::move(fields));
  }

  int64_t size() const override { return std::ssize(list_.samples); }
  /// Names repeat from shard to shard, and images do not. Copies stay together as well.
  uint32_t split_key(int64_t index) const override {
    return static_cast<uint32_t>(entry(index).hash);
  }
  uint32_t stored_bytes(int64_t index) const override { return entry(index).bytes; }
  uint64_t content_hash(int64_t index) const override { return entry(index).hash; }
  bool has_image_stamps() const override { return true; }
  std::string image_stamp(int64_t index) const override {
    return std::to_string(content_hash(index));
  }

  std::string sample_name(int64_t index) const override {
    return list_.names.empty() ? std::string(find(index).name)
                               : list_.names.at(2 * static_cast<size_t>(index));
  }
  std::string sample_origin(int64_t index) const override {
    return cat(shard_of(index), "/", find(index).name);
  }
  std::string image_file(int64_t index) const override { return std::string(find(index).image); }

  FieldValue read(int64_t index, const Field& field) const override {
    if (field.kind == Field::Kind::kClass) return int64_t{entry(index).label};
    if (field.kind == Field::Kind::kClasses) return list_.sets[entry(index).label];
    if (field.name == kMaskFileField) return std::string(find(index).mask);
    if (field.name == kMaskOriginField) return "the mask of " + sample_origin(index);
    if (field.kind == Field::Kind::kText) return list_.names.at(2 * static_cast<size_t>(index) + 1);
    return decode(index, [this](std::string_view bytes) {
      return decode_image(bytes, config_.data.white_level);
    });
  }

  Excerpt excerpt(int64_t index, const CropRequest& request) const override {
    return decode(index, [&](std::string_view bytes) {
      return decode_excerpt(bytes, request, config_.data.white_level);
    });
  }

  /// Covers every byte of every image, the labels, and the blocks, on which the order depends.
  std::string fingerprint() const override {
    Hasher hasher;
    hasher.add({reinterpret_cast<const char*>(list_.samples.data()),
                list_.samples.size() * sizeof(IndexedSample)});
    for (const ShardListing::Block& block : list_.blocks) {
      hasher.add_number(block.first);
      hasher.add_number(block.memory);
    }
    for (size_t set = list_.classes.size(); set < list_.sets.size(); ++set) {
      hasher.add_number(std::ssize(list_.sets[set]));
      for (const int64_t number : list_.sets[set]) hasher.add_number(number);
    }
    if (labels_ == Labels::kMask) hasher.add(join(list_.classes, ""));
    return hasher.hex();
  }

  std::vector<SampleBlock> blocks() const override {
    std::vector<SampleBlock> all;
    all.reserve(list_.blocks.size());
    for (const ShardListing::Block& block : list_.blocks) {
      all.push_back({.first = block.first, .bytes = block.memory});
    }
    return all;
  }

  void keep_blocks(const std::vector<WantedBlock>& wanted) const override {
    std::set<int64_t> kept;
    std::vector<int64_t> urgent;
    for (const WantedBlock& block : wanted) {
      kept.insert(block_of(block.sample));
      if (block.is_read_ahead) urgent.push_back(block_of(block.sample));
    }
    reader_.keep(std::move(kept), urgent);
  }

  /// A thread has a block as it came, perhaps decompressed too, and as it is kept.
  int64_t buffer_bytes() const override {
    return std::min(options_.others_kept + 3 * options_.threads, 3 * options_.blocks) * largest_;
  }

 private:
  struct Found {
    BlockReader::Shared block;  ///< It owns the bytes.
    std::string_view name;
    std::string_view image;
    std::string_view mask;
  };

  BlockReader::Options choose_options() const {
    constexpr int64_t kSpareBytes = int64_t{64} << 20;
    const int64_t spare = std::clamp<int64_t>(kSpareBytes / largest_, 3, 32);
    return {.blocks = std::ssize(list_.blocks),
            .threads = std::min<int64_t>(spare - 1, is_bucket_path(list_.paths.front()) ? 16 : 2),
            .others_kept = spare};
  }

  const IndexedSample& entry(int64_t index) const {
    return list_.samples.at(static_cast<size_t>(index));
  }

  int64_t block_of(int64_t index) const {
    return std::ranges::upper_bound(list_.blocks, index, {}, &ShardListing::Block::first) -
           list_.blocks.begin() - 1;
  }

  const std::string& shard_of(int64_t index) const {
    return list_
        .paths[static_cast<size_t>(list_.blocks[static_cast<size_t>(block_of(index))].shard)];
  }

  Found find(int64_t index) const {
    const int64_t block = block_of(index);
    const auto within = static_cast<size_t>(index - list_.blocks[static_cast<size_t>(block)].first);
    const BlockReader::Shared loaded = reader_.get(block);
    return {.block = loaded,
            .name = loaded->name(within),
            .image = loaded->image(within),
            .mask = loaded->mask(within)};
  }

  template <class Decode>
  std::invoke_result_t<Decode, std::string_view> decode(int64_t index, const Decode& work) const {
    const Found found = find(index);
    try {
      return work(found.image);
    } catch (const Error& error) {
      throw BadImage(cat(shard_of(index), "/", found.name), error.what());
    }
  }

  LoadedBlock load(int64_t number) const {
    const auto block = list_.blocks.begin() + number;
    const int64_t end = block + 1 == list_.blocks.end() ? size() : block[1].first;
    LoadedBlock loaded;
    loaded.bytes.reserve(static_cast<size_t>(block->memory));
    int64_t index = block->first;
    const auto require = [](bool is_as_indexed, std::string_view what) {
      if (is_as_indexed) return;
      fail(what, " is not as it was when the shard was indexed, so the shard is damaged or has ",
           "changed; put it back, or go on with the new data by --resume --allow-changes");
    };
    const auto keep = [&](const ShardSample& sample) {
      require(index < end && entry(index).hash == hash_number(sample.image), sample.name);
      require(
          labels_ != Labels::kMask || list_.classes[entry(index).label] == hash_hex(sample.mask),
          sample.name);
      ++index;
      for (const std::string_view part : {sample.name, sample.image, sample.mask}) {
        loaded.ends.push_back(loaded.bytes.append(part).size());
      }
    };
    use_shard(files_, config_, labels_, shard_of(index),
              list_.sizes[static_cast<size_t>(block->shard)],
              [&](const ShardReader& reader, const ShardFile& file) {
                reader.read(file, block->stored, keep);
                require(index == end, "a block");
              });
    return loaded;
  }

  FileSystem& files_;
  const Config& config_;
  Labels labels_;
  ShardListing list_;
  int64_t largest_;
  BlockReader::Options options_;
  mutable BlockReader reader_;
};

/// The labels are texts of numbers. A classes.txt beside the shards may name those.
std::unique_ptr<Dataset> with_labels_as_targets(std::unique_ptr<Dataset> data,
                                                const DatasetSource& source) {
  std::vector<std::vector<float>> rows;
  size_t count = 1;
  for (const std::string& label : data->classes()) {
    count = std::max(count, rows.emplace_back(parse_targets(label, source.path)).size());
  }
  std::vector<float> values;
  for (int64_t index = 0; index < data->size(); ++index) {
    std::vector<float> row = rows[static_cast<size_t>(data->label(index))];
    if (row.size() <= 1 && (row.empty() || std::isnan(row.front()))) row.assign(count, NAN);
    if (row.size() != count) {
      refuse(data->sample_origin(index), " has ", counted(std::ssize(row), "target"),
             ", but another sample has ", count);
    }
    values.insert(values.end(), row.begin(), row.end());
  }
  const Path beside = source.class_names.value_or(
      (source.files.is_folder(source.path) ? source.path : source.path.parent_path()) /
      "classes.txt");
  const auto& column = source.config.data.label_column;
  ClassList names = source.files.is_file(beside) ? read_class_file(source, beside).names
                                                 : ClassList(column ? 1 : 0, column.value_or(""));
  return with_targets(std::move(data), name_targets(source, count, std::move(names)),
                      std::move(values));
}

}  // namespace

DatasetFormat shards_format() {
  return {.matches =
              [](const DatasetSource& source) {
                const auto is_shards = [&source](const Path& path) {
                  return names_shards(source, path);
                };
                return is_shards(source.path) && std::ranges::all_of(source.more_paths, is_shards);
              },
          .open = [](const DatasetSource& source,
                     const std::string& listing) -> std::unique_ptr<Dataset> {
            auto data = std::make_unique<ShardDataset>(source, listing);
            if (!source.wants_numbers()) return data;
            return with_labels_as_targets(std::move(data), source);
          },
          .list =
              [](const DatasetSource& source) {
                if (source.labels == Labels::kBoxes) {
                  refuse(source.path, ": shards have classes for each image, and no boxes; ",
                         "detection reads YOLO, VOC or COCO labels");
                }
                refuse_unless_default(source.config, {source.images_key(), source.labels_key()},
                                      "shards");
                return ShardListing::pack(source);
              }};
}

}  // namespace cairn
