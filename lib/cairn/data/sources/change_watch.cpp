#include "cairn/data/sources/change_watch.h"

#include <chrono>

#include "cairn/core/log.h"
#include "cairn/data/sources/image_listing.h"

namespace cairn {
namespace {

int64_t nanoseconds_since_1970() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

ChangeWatch::ChangeWatch() : opened_at_(nanoseconds_since_1970()) {}

void ChangeWatch::check(const Path& path, uint64_t listed_bytes, const FileInfo& found) const {
  if (found.kind != FileInfo::Kind::kFile) return;
  if (found.bytes != listed_bytes) {
    refuse(path, " has changed since the data was listed: it had ", listed_bytes, " bytes and has ",
           found.bytes, "; put it back, or go on with the new data by --resume --allow-changes");
  }
  if (found.modified <= opened_at_ || found.modified > nanoseconds_since_1970()) return;
  if (keeps_length_when_edited(path.native())) {
    fail(path,
         " has been written to since the data was listed, and any edit keeps the length of such a "
         "file; --resume ",
         "compares its contents, and goes on if they are the same");
  }
  if (!has_warned_.exchange(true)) {
    log::warn_for_node(
        path, " has been written to since the data was listed, and other files may have been too; ",
        "if their contents changed, this run cannot be repeated");
  }
}

}  // namespace cairn
