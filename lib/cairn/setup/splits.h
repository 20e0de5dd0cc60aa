#pragma once

#include <memory>

#include "cairn/checkpoint/manifest.h"
#include "cairn/data/audit/audit.h"
#include "cairn/data/dataset.h"
#include "cairn/device/device.h"
#include "cairn/dist/process_group.h"

namespace cairn {

/// The run's data. Either split may be absent.
struct Splits {
  ClassList classes;
  std::unique_ptr<Dataset> train;
  std::unique_ptr<Dataset> val;
  DataIdentity identity;
};

/// The data of a run that trains, with the config that follows from it.
struct TrainingData {
  Config config;  ///< Fully resolved.
  Splits splits;
};

/// Opens both splits, checks that all ranks see the same data, and finishes resolving the config.
/// All ranks call it. `given` must outlive the datasets. The index of any shards is also kept in
/// `run_folder`, which rank 0 must have locked.
TrainingData open_data(FileSystem& files, ProcessGroup& group, const Config& given,
                       const std::optional<Path>& run_folder = {});

/// Does the same, and refuses training data that is less than a global batch.
TrainingData open_training_data(FileSystem& files, ProcessGroup& group, const Config& given,
                                const std::optional<Path>& run_folder = {});

/// Returns what the checks on data take. The arguments must outlive it.
AuditedData for_audit(FileSystem& files, const Config& config, const Splits& splits);

/// Has rank 0 make the checks on data. All ranks call it.
void audit_on_leader(FileSystem& files, ProcessGroup& group, Device& device, const Config& config,
                     const Splits& splits);

/// Returns the most host memory that a rank takes for the blocks of shards.
int64_t shard_buffer_bytes(const Config& config, const Splits& splits);

/// Opens the validation split alone, with labels that follow `classes`.
Splits open_validation_split(FileSystem& files, ProcessGroup& group, const Config& config,
                             ClassList classes);

/// Applies `data.cache` and `data.cache_side`, which whatever loads training samples must do.
/// Validation has the same pixels without.
void add_caches(FileSystem& files, ProcessGroup& group, const Config& config, Splits& splits);

/// "6000 images (fingerprint 0123456789abcdef)", or "none".
std::string describe_split(const std::optional<SplitIdentity>& identity);

}  // namespace cairn
