#include "cairn/data/sources/shards/shard_access.h"

#include "cairn/data/sources/image_listing.h"

namespace cairn {
namespace {

[[noreturn]] void explain_failed_read(FileSystem& files, const Path& path, uint64_t size,
                                      const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const OutageError&) {
    throw;
  } catch (const Error&) {
    // A file that is missing may be on a mount that is gone, which a restart can mend.
    const FileInfo found = files.info(path);
    if (found.kind != FileInfo::Kind::kFile || found.bytes == size) throw;
    refuse(path, " is not as it was when the shard was indexed: it had ", size, " bytes and has ",
           found.bytes, "; put it back");
  }
}

}  // namespace

void use_shard(FileSystem& files, const Config& config, Labels labels, const Path& path,
               uint64_t size,
               const std::function<void(const ShardReader&, const ShardFile&)>& work) {
  std::exception_ptr unreadable;  // A reader may wrap it in an error of its own.
  const auto read = [&](uint64_t offset, std::span<char> into) {
    try {
      files.read_range(path, offset, into);
    } catch (...) {
      unreadable = std::current_exception();
      throw;
    }
  };
  try {
    work(extension_of(path.native()) == "parquet" ? parquet_reader() : tar_reader(),
         {.size = size,
          .read = read,
          .image_column = config.data.image_column,
          .label_column = config.data.label_column,
          .group_column = config.data.group_column,
          .has_labels =
              labels == Labels::kClass || labels == Labels::kClasses || labels == Labels::kNumbers,
          .has_label_lists = labels == Labels::kClasses || labels == Labels::kNumbers,
          .has_numbers = labels == Labels::kNumbers,
          .has_masks = labels == Labels::kMask});
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    if (!unreadable) refuse(path, ": ", error.what());
    explain_failed_read(files, path, size, unreadable);
  }
}

}  // namespace cairn
