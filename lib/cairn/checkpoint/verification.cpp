#include "cairn/checkpoint/verification.h"

#include <algorithm>

#include "cairn/checkpoint/blocks.h"

namespace cairn {
namespace {

using HashesByName = std::map<std::string, BlockHashes>;

/// It keeps a copy if the checkpoint has a `download`.
HashesByName hash_share(FileSystem& files, const Checkpoint& checkpoint, size_t share) {
  HashesByName hashes;
  for (const auto& [name, record] : checkpoint.manifest.files) {
    const ByteRange range =
        part_in_share(checkpoint.manifest.files, name, share, checkpoint.sharers.size());
    if (range.begin == range.end) continue;
    const auto file = files.open(checkpoint.path_of(name));
    if (file->size() != record.bytes) return {};
    std::unique_ptr<SharedFile> copy;
    if (checkpoint.download) {
      files.write(checkpoint.share_of(name), 0);
      copy = files.share(checkpoint.share_of(name));
      copy->seek(range.begin);
    }
    hashes[name][range.begin] = hash_blocks(*file, range, record.block_bytes, copy.get());
  }
  return hashes;
}

/// All ranks call it. Returns nothing unless several have found their shares intact. It reports no
/// error, since only rank 0's own reading may condemn a checkpoint.
std::optional<Checkpoint> verify_in_shares(FileSystem& files, ProcessGroup& group,
                                           const Path& folder) {
  const auto unless_it_fails = [](const auto& work) -> decltype(work()) {
    try {
      return work();
    } catch (const Error&) {
      return {};
    }
  };
  Checkpoint checkpoint = unless_it_fails([&] { return open_checkpoint(files, folder); });
  const std::vector<std::string> seen = group.gather(checkpoint.manifest.checksum);
  const auto worth = group.broadcast<uint64_t>(checkpoint.bytes() / kLeastShareBytes);
  std::vector<int>& sharers = checkpoint.sharers;
  for (int rank = 1; rank < group.size() && sharers.size() < worth; ++rank) {
    if (seen[static_cast<size_t>(rank)] == seen.front()) sharers.push_back(rank);
  }
  if (sharers.size() == 1) return std::nullopt;

  const HashesByName own = unless_it_fails([&]() -> HashesByName {
    const auto place = std::ranges::find(sharers, group.rank());
    if (place == sharers.end()) return {};
    if (is_bucket_path(folder)) {
      checkpoint.download = std::make_shared<TemporaryFolder>("cairn-download-");
    }
    return hash_share(files, checkpoint, static_cast<size_t>(place - sharers.begin()));
  });
  HashesByName all;
  for (HashesByName& theirs : group.gather(own)) {
    for (auto& [name, hashes] : theirs) all[name].merge(hashes);
  }
  for (const auto& [name, record] : checkpoint.manifest.files) {
    if (checksum_of(all[name]) != record.xxh3) return std::nullopt;
  }
  return checkpoint;
}

}  // namespace

std::shared_ptr<const TemporaryFolder> verify_together(
    FileSystem& files, ProcessGroup& group, const std::function<void(const Verifier&)>& work) {
  std::shared_ptr<const TemporaryFolder> download;
  const auto take_part = [&](const Path& folder) {
    std::optional<Checkpoint> checkpoint = verify_in_shares(files, group, folder);
    download = checkpoint ? checkpoint->download : nullptr;
    return checkpoint;
  };
  std::exception_ptr failure;
  if (group.is_leader()) {
    try {
      work([&](const Path& folder) {
        const std::optional<Checkpoint> shared =
            group.size() > 1 ? take_part(group.broadcast(folder.native())) : std::nullopt;
        return shared ? *shared : open_verified_checkpoint(files, folder);
      });
    } catch (...) {
      failure = std::current_exception();
    }
  }
  try {
    // An empty path is rank 0's word that it has done.
    for (Path folder; !(folder = group.broadcast(std::string())).empty();) take_part(folder);
  } catch (const LostContact&) {
    if (!failure) throw;
    std::rethrow_exception(failure);
  }
  group.on_leader([&failure] {
    if (failure) std::rethrow_exception(failure);
  });
  return download;
}

}  // namespace cairn
