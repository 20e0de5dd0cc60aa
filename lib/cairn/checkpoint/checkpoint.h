#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cairn/checkpoint/manifest.h"
#include "cairn/checkpoint/shares.h"
#include "cairn/config/config.h"
#include "cairn/core/error.h"
#include "cairn/core/file_names.h"
#include "cairn/core/file_system.h"
#include "cairn/core/temporary_files.h"

// One checkpoint's folder. docs/checkpoints.md describes the format.
namespace cairn {

/// The state must not be saved, so trying again does not help.
class UnsoundStateError : public Error {
 public:
  explicit UnsoundStateError(const std::string& message) : Error(ExitCode::kFailed, message) {}
};

struct Checkpoint {
  Path folder;
  Manifest manifest;
  /// What this rank downloaded to verify it, so that nothing need be downloaded again.
  std::shared_ptr<const TemporaryFolder> download = nullptr;
  /// The ranks that have written it, or that have each verified a share of it.
  std::vector<int> sharers{0};

  /// Returns where one of its tensor files is best read whole.
  Path path_of(const std::string& name) const;
  /// Returns where this rank's share of one is best read.
  Path share_of(const std::string& name) const;
  int64_t step() const { return manifest.step; }
  bool has_file(const std::string& name) const { return manifest.files.contains(name); }
  /// Returns the size of the tensor files.
  uint64_t bytes() const;
  /// Returns the resolved config that the run had.
  Config config() const;
};

/// Writes and syncs the files in `folder`, which exists. It throws `UnsoundStateError` for a state
/// that is not finite. The manifest comes last, after a call of `before_manifest`.
Checkpoint write_checkpoint(
    FileSystem& files, const Path& folder, int64_t step, const StateList& state,
    const RunRecord& run, const SavingRanks& ranks,
    const std::function<void()>& before_manifest = [] {});

/// Replaces the parts' scalars in a committed checkpoint, all at once.
void amend_checkpoint(FileSystem& files, const Path& folder, const StateList& parts);

/// Reads and migrates the manifest, and checks its own checksum but not the other files. Only a
/// `DamageError`, from this or the next, is reason to pass a checkpoint over.
Checkpoint open_checkpoint(FileSystem& files, const Path& folder);

/// It is empty if the file is as recorded. What it reads also goes to `copy`, unless that is null.
std::string find_damage(FileSystem& files, const Path& path, const FileRecord& record,
                        WritableFile* copy = nullptr);

/// Checks every byte of every file, or of the manifest and `only_file` if that is given. A whole
/// checkpoint from a bucket comes with its `download`.
Checkpoint open_verified_checkpoint(FileSystem& files, const Path& folder,
                                    const std::string& only_file = "");

}  // namespace cairn
