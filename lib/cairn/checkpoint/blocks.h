#pragma once

#include <map>

#include "cairn/checkpoint/manifest.h"
#include "cairn/core/file_system.h"
#include "cairn/core/hash.h"

// A checkpoint's file is hashed in blocks, so that ranks can share the work. Its checksum is the
// hash of its blocks' hashes in hex, or that of its only block.
namespace cairn {

/// A multiple of every page size, so that no two machines write into one page.
inline constexpr uint64_t kHashBlockBytes = uint64_t{64} << 10U;

/// A smaller share of a checkpoint is not worth depending on another rank for.
inline constexpr uint64_t kLeastShareBytes = uint64_t{32} << 20U;

struct ByteRange {
  uint64_t begin = 0;
  uint64_t end = 0;
};

/// The hashes of some of a file's blocks, in hex, by the offset at which each run of them begins.
using BlockHashes = std::map<uint64_t, std::string>;

/// Hashes a run of blocks, which it is given in pieces of any size.
class BlockHasher {
 public:
  /// A size of 0 makes it all one block.
  explicit BlockHasher(uint64_t block_bytes) : block_bytes_(block_bytes) {}

  void add(std::string_view bytes);
  std::string finish() const { return filled_ > 0 ? done_ + block_.hex() : done_; }

 private:
  uint64_t block_bytes_;
  uint64_t filled_ = 0;
  Hasher block_;
  std::string done_;
};

/// Returns the checksum of a file, from the hashes of all its blocks.
std::string checksum_of(const BlockHashes& hashes);

/// Returns the parts of a file in blocks of `kHashBlockBytes` that have no hash yet.
std::vector<ByteRange> unhashed_ranges(const BlockHashes& hashes, uint64_t file_bytes);

/// Reads and hashes a run of blocks. What it reads also goes to `copy`, unless that is null.
std::string hash_blocks(const ReadableFile& file, ByteRange range, uint64_t block_bytes,
                        WritableFile* copy = nullptr);

/// Cuts the files, one after the other, into even runs of blocks. Returns the part of the file
/// `name` that is in the run with that number.
ByteRange part_in_share(const std::map<std::string, FileRecord>& files, const std::string& name,
                        size_t share, size_t shares);

}  // namespace cairn
