#include "cairn/data/sources/shards/shard_index.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "cairn/core/hash.h"
#include "cairn/core/host.h"
#include "cairn/core/log.h"
#include "cairn/core/parallel.h"
#include "cairn/core/stopwatch.h"
#include "cairn/data/sources/image_listing.h"
#include "cairn/data/sources/sections.h"
#include "cairn/data/sources/shards/shard_access.h"
#include "cairn/launch/watchdog.h"

namespace cairn {
namespace {

constexpr std::string_view kIndexVersion = "cairn shard index 1";

ShardIndex scan_shard(const ShardReader& reader, const ShardFile& file, bool with_names) {
  constexpr int64_t kBytesBesideSample = 128;
  constexpr size_t kMaxLabelLength = 1000;
  ShardIndex index;
  std::map<std::string, uint32_t, std::less<>> numbers;
  IndexedBlock block;
  uint64_t memory = 0;
  const auto visit = [&](const ShardSample& sample) {
    // A mask's hash stands for it.
    const std::string label = file.has_masks ? hash_hex(sample.mask) : std::string(sample.label);
    if (!numbers.contains(label)) {
      index.labels.push_back(label);
      if (file.has_labels && !file.has_numbers &&
          ((label.empty() && !file.has_label_lists) || label == "-1")) {
        fail(sample.name,
             " has no label, as is usual in a test set; name the shards of another split");
      }
      if (label.size() > kMaxLabelLength || !is_utf8(label) ||
          label.find('\0') != std::string::npos) {
        fail("the label of ", sample.name, " is not a number or a name; set data.label_column");
      }
      numbers.emplace(label, numbers.size());
    }
    index.samples.push_back({.label = numbers.find(label)->second,
                             .bytes = static_cast<uint32_t>(sample.image.size()),
                             .hash = hash_number(sample.image)});
    if (with_names) {
      index.names.insert(index.names.end(), {std::string(sample.name), std::string(sample.group)});
    }
    const int64_t bytes = std::ssize(sample.image) + std::ssize(sample.mask) +
                          std::ssize(sample.name) + kBytesBesideSample;
    ++block.samples;
    block.memory += bytes;
    memory += static_cast<uint64_t>(bytes);
    if (memory > most_expanded_bytes(file) || std::cmp_greater(block.memory, kMaxShardBlockBytes)) {
      fail("it expands to over ",
           format_bytes(std::min(most_expanded_bytes(file), kMaxShardBlockBytes)));
    }
  };
  index.summary = reader.scan(file, visit, [&](const ShardBlock& stored) {
    block.stored = stored;
    if (block.samples > 0) index.blocks.push_back(block);
    block = {};
    kick_watchdog();
  });
  return index;
}

std::string pack_index(const ShardIndex& index) {
  std::string packed;
  pack_section(packed, index.blocks);
  pack_section(packed, index.samples);
  pack_texts(packed, index.labels);
  pack_texts(packed, index.summary.class_names);
  pack_texts(packed, index.summary.unused_columns);
  if (!index.names.empty()) pack_texts(packed, index.names);
  return packed;
}

ShardIndex unpack_index(std::string_view packed) {
  return {.blocks = take_section<std::vector<IndexedBlock>>(packed),
          .samples = take_section<std::vector<IndexedSample>>(packed),
          .labels = take_texts(packed),
          .summary = {.class_names = take_texts(packed), .unused_columns = take_texts(packed)},
          .names = packed.empty() ? std::vector<std::string>() : take_texts(packed)};
}

/// The packed indexes of a source's shards. A file of them has three sections for each: what the
/// shard was when it was read, the index, and a checksum of both.
class IndexSet {
 public:
  IndexSet(const DatasetSource& source, const std::vector<ShardPath>& shards)
      : source_(source), shards_(shards), packed_(shards.size()) {
    const DataConfig& data = source.config.data;
    const std::string settings = cat(
        kIndexVersion, '\n', data.image_column.value_or(""), '\n', data.label_column.value_or(""),
        '\n', source.wants_classes(), source.wants_label_lists() ? " lists" : "",
        source.wants_numbers() ? " numbers" : "", source.labels == Labels::kMask ? " masks" : "",
        indexes_names(data) ? "\nnames " + data.group_column.value_or("") : "");
    for (const auto& [path, info] : shards) {
      stamps_.push_back(cat(settings, '\n', path, '\n', info.bytes, ' ', info.modified, ' ',
                            info.changed, ' ', info.version));
    }
    std::string identity = cat(settings, source.path);
    for (const Path& path : source.more_paths) identity += path;
    const std::string name = cat("shards-", hash_hex(identity), ".index");
    files_.push_back({.path = index_folder(data) / name});
    if (source.run_folder) files_.push_back({.path = *source.run_folder / name});
  }

  void complete() {
    for (IndexFile& file : files_) load(file);
    std::vector<size_t> missing;
    uint64_t bytes = 0;
    for (size_t i = 0; i < shards_.size(); ++i) {
      if (!packed_[i].empty()) continue;
      missing.push_back(i);
      bytes += shards_[i].info.bytes;
    }
    if (!missing.empty()) {
      log::info("index: reading ", counted(std::ssize(missing), "shard"), " of ",
                format_bytes(bytes), " once, into ", files_.front().path);
    }
    try {
      build(missing);
    } catch (const Error&) {
      save();
      throw;
    }
    save();
  }

  /// Frees the entry.
  ShardIndex take(size_t shard) { return unpack_index(std::exchange(packed_[shard], {})); }

 private:
  struct IndexFile {
    Path path;
    int64_t entries = 0;  ///< That are of use.
    bool is_writable = true;
  };

  void load(IndexFile& file) {
    std::map<std::string_view, size_t> wanted;
    for (const std::string& stamp : stamps_) wanted.emplace(stamp, wanted.size());
    try {
      if (!source_.files.is_file(file.path)) return;
      const std::string bytes = read_file(source_.files, file.path, uint64_t{1} << 40U);
      for (std::string_view rest = bytes; !rest.empty();) {
        const std::string_view start = rest;
        const auto found = wanted.find(view_section(rest));
        const std::string_view index = view_section(rest);
        const std::string checksum = hash_hex(start.substr(0, start.size() - rest.size()));
        if (view_section(rest) != checksum || found == wanted.end()) continue;
        packed_[found->second] = index;
        wanted.erase(found);
        ++file.entries;
      }
    } catch (const Error& error) {
      log::info("index: not all of ", file.path, " is of use: ", error.what());
    }
  }

  void build(const std::vector<size_t>& missing) {
    constexpr double kSecondsBetweenSaves = 60;
    std::mutex mutex;
    Stopwatch since_save;
    int64_t done = 0;
    for_each_in_parallel(std::ssize(missing), std::clamp(usable_cores(), 4, 8), [&](int64_t i) {
      const size_t shard = missing[static_cast<size_t>(i)];
      std::string packed;
      use_shard(source_.files, source_.config, source_.labels, shards_[shard].path,
                shards_[shard].info.bytes, [&](const ShardReader& reader, const ShardFile& file) {
                  packed = pack_index(scan_shard(reader, file, indexes_names(source_.config.data)));
                });
      const std::scoped_lock lock(mutex);
      packed_[shard] = std::move(packed);
      ++done;
      if (since_save.seconds() < kSecondsBetweenSaves) return;
      log::info("index: ", done, " of ", missing.size(), " shards");
      save();
      since_save.restart();
    });
  }

  void save() {
    const int64_t entries = std::ssize(packed_) - std::ranges::count(packed_, "");
    for (IndexFile& file : files_) {
      if (file.entries == entries || !file.is_writable) continue;
      try {
        make_lasting_folders(source_.files, file.path.parent_path());
        replace_file(source_.files, file.path, [this](WritableFile& out) { write_entries(out); });
        file.entries = entries;
      } catch (const Error& error) {
        file.is_writable = false;
        log::warn("a later start may have to read all shards again, because ", error.what(),
                  "; data.cache names another folder for their index");
      }
    }
  }

  void write_entries(WritableFile& out) const {
    for (size_t i = 0; i < packed_.size(); ++i) {
      if (packed_[i].empty()) continue;
      std::string entry;
      pack_section(entry, stamps_[i]);
      pack_section(entry, packed_[i]);
      pack_section(entry, hash_hex(entry));
      out.append(entry);
    }
  }

  const DatasetSource& source_;
  const std::vector<ShardPath>& shards_;
  std::vector<std::string> stamps_;
  std::vector<std::string> packed_;  ///< Empty for a shard that has none yet.
  std::vector<IndexFile> files_;
};

}  // namespace

bool indexes_names(const DataConfig& data) {
  return data.group_column ||
         (data.val_split && data.split_by != "name" && data.split_by != "position");
}

void for_each_shard_index(const DatasetSource& source, const std::vector<ShardPath>& shards,
                          const std::function<void(const ShardPath&, const ShardIndex&)>& use) {
  IndexSet indexes(source, shards);
  indexes.complete();
  for (size_t i = 0; i < shards.size(); ++i) use(shards[i], indexes.take(i));
}

}  // namespace cairn
