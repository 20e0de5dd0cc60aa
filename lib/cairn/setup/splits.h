#pragma once

#include <memory>

#include "cairn/checkpoint/checkpoint.h"
#include "cairn/data/audit/audit.h"
#include "cairn/data/dataset.h"
#include "cairn/device/device.h"
#include "cairn/dist/process_group.h"

namespace cairn {

/// The run's data. Either split may be absent.
struct Splits {
  /// The config by which it was read, with what the data has decided. The datasets refer to it.
  std::shared_ptr<Config> config;
  ClassList classes;
  std::unique_ptr<Dataset> train;
  std::unique_ptr<Dataset> val;
  DataIdentity identity;
  /// Whether some of the images that the source names are in neither split, on purpose.
  bool leaves_some_out = false;
};

/// The run that data is opened for.
struct DataUser {
  /// Rank 0 must have locked it. It gets what a later start would have to find out again.
  std::optional<Path> folder;
  /// The newest checkpoint of a run that is under way.
  const Checkpoint* checkpoint = nullptr;
};

/// The data of a run that trains, with the config that follows from it.
struct TrainingData {
  Config config;  ///< Fully resolved.
  Splits splits;
};

/// Opens both splits, checks that all ranks see the same data, and finishes resolving the config.
/// All ranks call it.
TrainingData open_data(FileSystem& files, ProcessGroup& group, const Config& given,
                       const DataUser& run = {});

/// Does the same without the log's line on the data, for a caller that will change the config.
TrainingData open_data_quietly(FileSystem& files, ProcessGroup& group, const Config& given,
                               const DataUser& run = {});

/// Does the same, and refuses training data that is less than a global batch.
TrainingData open_training_data(FileSystem& files, ProcessGroup& group, const Config& given,
                                const DataUser& run = {});

/// Returns what the checks on data take, which leave Python datasets out. The arguments must
/// outlive it.
AuditedData for_audit(FileSystem& files, const Config& config, const Splits& splits);

/// Has rank 0 make the checks on data. All ranks call it.
void audit_on_leader(FileSystem& files, ProcessGroup& group, Device& device, const Config& config,
                     const Splits& splits, bool is_under_way);

/// Returns the most host memory that a rank takes for the blocks of shards.
int64_t shard_buffer_bytes(const Config& config, const Splits& splits);

/// Estimates the host memory that a rank's processes for Python datasets take.
int64_t worker_bytes(const Splits& splits, int64_t workers, int64_t batch);

/// Opens the validation split alone, with the checkpoint's classes. It refuses to hold out other
/// images than the run did.
Splits open_validation_split(FileSystem& files, ProcessGroup& group, const Config& config,
                             const Checkpoint& checkpoint);

/// Applies `data.cache` and `data.cache_side`, which whatever loads training samples must do.
/// Validation has the same pixels without.
void add_caches(FileSystem& files, ProcessGroup& group, const Config& config, Splits& splits);

/// "6000 samples (fingerprint 0123456789abcdef)", or "none".
std::string describe_split(const std::optional<SplitIdentity>& identity);

}  // namespace cairn
