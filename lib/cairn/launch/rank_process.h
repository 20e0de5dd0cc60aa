#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "cairn/core/error.h"
#include "cairn/core/file_descriptor.h"
#include "cairn/launch/failure_report.h"
#include "cairn/launch/helper_process.h"

namespace cairn {

/// One rank as its launcher sees it. The process dies with this object, and with the launcher.
class RankProcess {
 public:
  /// Runs `command` with `variables` over the launcher's own. It inherits `note`, and `socket` if
  /// that is open.
  RankProcess(int rank, std::vector<std::string> command, Variables variables,
              const FileDescriptor& note, const FileDescriptor& socket, bool hides_output);
  RankProcess(const RankProcess&) = delete;
  RankProcess& operator=(const RankProcess&) = delete;
  ~RankProcess();

  int rank() const { return rank_; }

  /// Does not block.
  bool has_ended();

  void send(int signal);

  /// Whether it has been seen to end, on a signal to stop.
  bool was_interrupted() const;
  /// Whether a second Ctrl-C has been seen to kill it.
  bool was_interrupted_twice() const;

  /// Why it failed, if it did. The message names the rank at fault. A rank that has reported an
  /// error may not have ended yet, as when a thread of it is stuck in the kernel.
  std::optional<Failure> failure() const;

  /// Whether it has been seen to end on a signal after it had begun to train, which it does only
  /// once the run folder has the last step.
  bool has_stopped_safely() const;
  /// Whether it has reported an error of its own before it began to train.
  bool has_failed_to_start() const;

  /// Whether it has begun to train, and has neither failed nor ended.
  bool is_training();

  /// Looks for a heartbeat, `elapsed_s` after the last look. Returns it, with zeros if there has
  /// been none.
  Heartbeat listen(double elapsed_s);
  double silent_seconds() const { return silent_s_; }
  bool has_beaten() const { return last_beat_ > 0; }

 private:
  int rank_;
  FileDescriptor report_;
  pid_t pid_ = -1;
  bool ended_ = false;
  int status_ = 0;
  uint64_t last_beat_ = 0;
  double silent_s_ = 0;
};

}  // namespace cairn
