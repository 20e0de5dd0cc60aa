#pragma once

#include <functional>
#include <mutex>
#include <thread>

#include "cairn/core/file_names.h"
#include "cairn/core/file_system.h"
#include "cairn/core/json.h"
#include "cairn/core/stopwatch.h"
#include "cairn/launch/errand.h"

namespace cairn {

/// Keeps a run's status.json up to date from a thread of its own. The file says that the run is
/// alive, and lists its starts. docs/training.md has the fields. A failure to write it is
/// only a warning.
class StatusFile {
 public:
  struct Start {
    std::string kind;  ///< "start", "resume", "restart" or "rollback".
    int64_t step = 0;
    int64_t last_step = 0;
    int64_t ranks = 1;
    bool continues = false;  ///< Whether it is the run that `earlier` describes.
    /// Whether it goes on from that run in another folder. It then has its history, but not its id,
    /// since the other run may go on too.
    bool branches = false;
    Json best;
  };

  /// `earlier` is what `read_status` gave. `write` replaces the file, and is called once before
  /// this returns.
  StatusFile(const Json& earlier, const Start& start,
             std::function<void(const std::string&)> write);

  StatusFile(const StatusFile&) = delete;
  StatusFile& operator=(const StatusFile&) = delete;
  ~StatusFile() { errand_.cancel_after(0); }

  const std::string& run_id() const { return run_id_; }

  /// Takes an event of the metrics.
  void note(const Json& event);
  void note_best(const Json& best);
  /// Records that the run folder has that step's checkpoint. Any thread may call it.
  void note_saved(int64_t step);
  /// Writes the last state, and waits a few seconds for that.
  void end(const std::string& state, const std::string& error);

 private:
  void save(bool has_run_failed = false);
  void beat(const std::stop_token& stop);

  std::function<void(const std::string&)> write_;
  std::string run_id_;
  int64_t first_step_;
  Stopwatch since_start_;
  std::mutex mutex_;
  Errand errand_;
  Json status_;
  bool has_failed_ = false;  ///< Only the thread that writes uses it.
  std::jthread thread_;
};

/// Returns the run folder's status, or null if it has none that can be read. A run that says it is
/// running has the `state` "lost" if its process is gone, or if it has been silent for two minutes.
Json read_status(FileSystem& files, const Path& run);

}  // namespace cairn
