#include "cairn/checkpoint/blocks.h"

#include <algorithm>

#include "cairn/launch/watchdog.h"

namespace cairn {
namespace {

constexpr size_t kHashDigits = 16;

}  // namespace

void BlockHasher::add(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::string_view piece =
        block_bytes_ == 0 ? bytes : bytes.substr(0, block_bytes_ - filled_);
    block_.add(piece);
    filled_ += piece.size();
    bytes.remove_prefix(piece.size());
    if (filled_ != block_bytes_) continue;
    done_ += std::exchange(block_, Hasher()).hex();
    filled_ = 0;
  }
}

std::string checksum_of(const BlockHashes& hashes) {
  std::string all;
  for (const auto& run : hashes) all += run.second;
  return all.size() == kHashDigits ? all : hash_hex(all);
}

std::vector<ByteRange> unhashed_ranges(const BlockHashes& hashes, uint64_t file_bytes) {
  std::vector<ByteRange> ranges;
  uint64_t done = 0;
  for (const auto& [begin, digits] : hashes) {
    if (done < begin) ranges.push_back({.begin = done, .end = begin});
    done = begin + digits.size() / kHashDigits * kHashBlockBytes;
  }
  if (done < file_bytes) ranges.push_back({.begin = done, .end = file_bytes});
  return ranges;
}

std::string hash_blocks(const ReadableFile& file, ByteRange range, uint64_t block_bytes,
                        WritableFile* copy) {
  constexpr uint64_t kReadBytes = uint64_t{1} << 20U;
  BlockHasher hasher(block_bytes);
  std::string piece;
  for (uint64_t offset = range.begin; offset < range.end; offset += piece.size()) {
    piece.resize(std::min(range.end - offset, kReadBytes));
    file.read(offset, piece);
    hasher.add(piece);
    if (copy != nullptr) copy->append(piece);
    kick_watchdog();
  }
  return hasher.finish();
}

ByteRange part_in_share(const std::map<std::string, FileRecord>& files, const std::string& name,
                        size_t share, size_t shares) {
  uint64_t before = 0;
  uint64_t total = 0;
  for (const auto& [other, record] : files) {
    before += other < name ? record.bytes : 0;
    total += record.bytes;
  }
  const FileRecord& file = files.at(name);
  const auto border = [&](size_t number) -> uint64_t {
    const uint64_t even = number == shares ? total : total / shares * number;
    const uint64_t within = even - std::min(even, before);
    if (within >= file.bytes) return file.bytes;
    return file.block_bytes == 0 ? 0 : within / file.block_bytes * file.block_bytes;
  };
  return {.begin = border(share), .end = border(share + 1)};
}

}  // namespace cairn
