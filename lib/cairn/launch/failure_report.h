#pragma once

#include <optional>

#include "cairn/core/error.h"
#include "cairn/core/file_descriptor.h"

// When one rank fails, its peers fail too, with errors that only distract. So under `cairn run` a
// rank hands its error to the launcher, which shows the one that caused the rest.
namespace cairn {

inline constexpr const char* kReportVariable = "CAIRN_REPORT_FD";

/// Hands the failure to the launcher, or prints it where there is none.
void report_failure(const Failure& failure);

/// A rank's sign of life.
struct Heartbeat {
  uint64_t count = 0;
  double timeout_s = 0;
  double silence_s = 0;
};

void send_heartbeat(const Heartbeat& beat);

/// Tells the launcher that this rank now has steps that it will try to save if another rank fails.
void announce_training();
/// Whether this process has made that call.
bool has_begun_training();

/// A file in memory, to share with ranks.
FileDescriptor make_memory_file();

/// Zeros before the first.
Heartbeat read_heartbeat(const FileDescriptor& file);

bool has_announced_training(const FileDescriptor& file);

/// What the rank reported before it ended, if anything.
std::optional<Failure> read_report(const FileDescriptor& file);

}  // namespace cairn
