#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Files that hold many samples: WebDataset's tar files, and Parquet. This header has standard types
// alone, because the Parquet reader is a module that has none of Cairn's code. For a file that is
// not sound, a reader throws an exception whose message does not name the file.
namespace cairn {

struct ShardFile {
  uint64_t size = 0;
  /// Fills the span with the bytes from an offset on. What it throws passes through the readers.
  std::function<void(uint64_t offset, std::span<char> into)> read;
  /// The values of `data.image_column`, `data.label_column` and `data.group_column`.
  std::optional<std::string> image_column;
  std::optional<std::string> label_column;
  std::optional<std::string> group_column = std::nullopt;
  bool has_labels = true;
  /// Whether a label may be a list, which a reader then gives as JSON.
  bool has_label_lists = false;
  /// Whether a label is numbers, which may be missing.
  bool has_numbers = false;
  /// Whether a sample has the file of a mask, in place of a label.
  bool has_masks = false;
};

/// Its views are valid during the call that gets it.
struct ShardSample {
  std::string_view name;
  std::string_view image;
  std::string_view label;
  std::string_view group;  ///< It is empty if the sample has none.
  std::string_view mask;
};

/// Samples that are read together: a range of a tar file's bytes, or a row group and its size.
struct ShardBlock {
  uint64_t place = 0;
  uint64_t bytes = 0;
};

struct ShardSummary {
  /// The names that the file gives to labels that are numbers.
  std::vector<std::string> class_names;
  /// Its columns, or extensions, that are neither the image nor the label.
  std::vector<std::string> unused_columns;
};

using SampleVisitor = std::function<void(const ShardSample&)>;

/// The most that a block may hold.
inline constexpr uint64_t kMaxShardBlockBytes = uint64_t{1} << 30U;

/// Returns the most that a file may expand to. Images hardly compress, and a small file could
/// otherwise claim any size.
inline uint64_t most_expanded_bytes(const ShardFile& file) {
  return (uint64_t{256} << 20U) + 100 * file.size;
}

/// The functions that read one format. They are safe from any thread.
struct ShardReader {
  /// Visits every sample, and calls `end_block` after the last sample of each block.
  ShardSummary (*scan)(const ShardFile& file, const SampleVisitor& visit,
                       const std::function<void(const ShardBlock&)>& end_block);
  /// Visits the samples of one block that `scan` has found.
  void (*read)(const ShardFile& file, const ShardBlock& block, const SampleVisitor& visit);
};

// These throw if the build has no such reader.
const ShardReader& tar_reader();
const ShardReader& parquet_reader();

/// Writes a tar file. `fill` adds its members, and `emit` gets its bytes. The same members always
/// give the same bytes.
using TarMemberSink = std::function<void(const std::string& name, std::string_view contents)>;
void write_tar(const std::function<void(const TarMemberSink&)>& fill,
               const std::function<void(std::string_view)>& emit);

}  // namespace cairn
