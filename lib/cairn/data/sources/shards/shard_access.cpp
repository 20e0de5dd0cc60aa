#include "cairn/data/sources/shards/shard_access.h"

#include "cairn/data/sources/image_listing.h"

namespace cairn {

void use_shard(FileSystem& files, const Config& config, Labels labels, const Path& path,
               uint64_t size,
               const std::function<void(const ShardReader&, const ShardFile&)>& work) {
  bool is_reading = false;
  const auto read = [&](uint64_t offset, std::span<char> into) {
    is_reading = true;
    files.read_range(path, offset, into);
    is_reading = false;
  };
  try {
    work(extension_of(path.native()) == "parquet" ? parquet_reader() : tar_reader(),
         {.size = size,
          .read = read,
          .image_column = config.data.image_column,
          .label_column = config.data.label_column,
          .group_column = config.data.group_column,
          .has_labels = labels == Labels::kClass || labels == Labels::kClasses,
          .has_label_lists = labels == Labels::kClasses});
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    if (is_reading) throw;
    refuse(path, ": ", error.what());
  }
}

}  // namespace cairn
