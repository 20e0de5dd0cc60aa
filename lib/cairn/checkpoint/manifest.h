#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cairn/core/json.h"

namespace cairn {

// What a checkpoint's manifest.json says. docs/checkpoints.md describes the fields.

inline constexpr uint64_t kMaxManifestBytes = uint64_t{64} << 20U;

struct FileRecord {
  uint64_t bytes = 0;
  std::string xxh3;
  /// The size of the blocks that were hashed apart. It is 0 if the file is one block.
  uint64_t block_bytes = 0;
  bool operator==(const FileRecord&) const = default;
};

/// The best validation score of a run so far.
struct BestScore {
  int64_t step = 0;
  /// The metric's name, with the prefix `ema_` if the EMA had the score.
  std::string metric;
  double value = 0;
  /// The number of epochs that were done by then.
  int64_t epoch = 0;
  bool operator==(const BestScore&) const = default;
};

/// The position in the data is saved as epochs and samples, which keep their meaning when a resume
/// changes the batch size or the dataset on purpose.
struct SavedProgress {
  int64_t step = 0;
  int64_t last_step = 0;
  int64_t epochs_done = 0;
  int64_t samples_into_epoch = 0;
  int64_t skipped_in_a_row = 0;
  std::optional<BestScore> best;
  bool owes_validation = false;
};

struct SplitIdentity {
  int64_t samples = 0;
  std::string fingerprint;
  /// A hash of the files that could change unseen by the fingerprint. It is empty if it is not
  /// known.
  std::string contents = {};  // NOLINT(readability-redundant-member-init): it may be left out

  bool operator==(const SplitIdentity& other) const {
    return samples == other.samples && fingerprint == other.fingerprint &&
           (contents.empty() || other.contents.empty() || contents == other.contents);
  }
};

/// What tells a run's data from other data. Either split may be absent.
struct DataIdentity {
  std::optional<SplitIdentity> train;
  std::optional<SplitIdentity> val;
  bool operator==(const DataIdentity&) const = default;
};

/// What, beside the config and the data, decides a run's bits.
struct Layout {
  std::string build;
  std::string device;
  std::string hardware;
  int64_t ranks = 1;
  int64_t threads = 1;
  int64_t micro_batch = 1;
  // Each of these is empty if it is not known, or cannot matter.
  std::optional<std::string> processor = std::nullopt;
  std::optional<std::string> libraries = std::nullopt;
  std::optional<std::string> variables = std::nullopt;
  std::optional<std::string> kernels = std::nullopt;
  std::optional<std::string> sum_order = std::nullopt;
};

/// What a checkpoint says of its run, beside the state.
struct RunRecord {
  Json config;  ///< As `config_to_json` gives it, so that it keeps the keys of other programs.
  std::vector<std::string> classes;
  DataIdentity data;
  Layout layout;
  /// False if the ranks have not found that they all hold this state.
  bool agreed = true;
};

struct Manifest {
  /// The names of the two parts of the state that more than their owners read.
  static constexpr const char* kProgress = "progress";
  static constexpr const char* kLossTrend = "loss_trend";

  /// That of the file from which it was read.
  std::string checksum;
  /// The version in which it was stored. The members are today's in any case.
  int64_t format_version = 0;
  int64_t step = 0;
  std::map<std::string, FileRecord> files;
  /// What `Stateful::scalars` returned, by the names of the parts.
  Json scalars = Json::object();
  RunRecord run;
  /// What the migration has to tell the user who resumes it. It is not stored.
  std::vector<std::string> notes;

  SavedProgress progress() const;
  /// Whether the loss had exploded, and had not come down again.
  bool is_diverged() const;
  /// Whether retention and uploads may count on it in place of an older checkpoint.
  bool is_trusted() const { return run.agreed && !is_diverged(); }
};

// Each `from_json` throws a `Json::exception` for a field that is missing or has another type.
void to_json(Json& json, const BestScore& best);
void from_json(const Json& json, BestScore& best);
void to_json(Json& json, const SavedProgress& progress);
void from_json(const Json& json, SavedProgress& progress);
void to_json(Json& json, const SplitIdentity& split);
void from_json(const Json& json, SplitIdentity& split);
void to_json(Json& json, const Layout& layout);
void from_json(const Json& json, Layout& layout);
void to_json(Json& json, const Manifest& manifest);
void from_json(const Json& json, Manifest& manifest);

}  // namespace cairn
