#include "cairn/launch/failure_report.h"

#include <sys/mman.h>

#include <atomic>
#include <cerrno>

#include "cairn/core/host.h"
#include "cairn/core/log.h"

namespace cairn {

namespace {

// The file starts with the last heartbeat, and a byte that says whether training has begun. A
// report follows: one byte for the exit code, one for `caused_by_peer`, and the message.
constexpr off_t kTrainingByte = sizeof(Heartbeat);
constexpr off_t kReportStart = kTrainingByte + 1;

std::atomic<bool> is_training{false};

bool tell_launcher(const void* bytes, size_t count, off_t at) {
  // Read once, by the time of the first heartbeat: another thread may be setting variables later.
  static const auto file = parse_integer(environment_variable(kReportVariable).value_or(""));
  return file && ::pwrite(static_cast<int>(*file), bytes, count, at) > 0;
}

}  // namespace

void send_heartbeat(const Heartbeat& beat) {
  tell_launcher(&beat, sizeof beat, 0);
}

Heartbeat read_heartbeat(const FileDescriptor& file) {
  Heartbeat beat;
  return ::pread(file.number(), &beat, sizeof beat, 0) > 0 ? beat : Heartbeat();
}

void announce_training() {
  is_training = true;
  tell_launcher("y", 1, kTrainingByte);
}

bool has_begun_training() {
  return is_training;
}

bool has_announced_training(const FileDescriptor& file) {
  char byte = 0;
  return ::pread(file.number(), &byte, 1, kTrainingByte) == 1 && byte == 'y';
}

void report_failure(const Failure& failure) {
  const std::string report = cat(static_cast<char>(failure.code),
                                 static_cast<char>(failure.caused_by_peer), failure.message);
  if (tell_launcher(report.data(), report.size(), kReportStart)) return;
  auto rank = environment_variable("RANK");
  if (!rank) rank = environment_variable("OMPI_COMM_WORLD_RANK");
  if (!rank) rank = environment_variable("PMI_RANK");
  if (!rank && environment_variable("SLURM_STEP_NUM_TASKS").value_or("1") != "1") {
    rank = environment_variable("SLURM_PROCID");
  }
  const bool named = rank && !failure.caused_by_peer;
  log::write(log::Level::kError,
             named ? cat("rank ", *rank, ": ", failure.message) : failure.message);
}

FileDescriptor make_memory_file() {
  FileDescriptor file(memfd_create("cairn", MFD_CLOEXEC));
  if (!file.is_open()) fail("cannot create a file in memory: ", system_message(errno));
  return file;
}

std::optional<Failure> read_report(const FileDescriptor& file) {
  std::string report(size_t{1} << 16U, '\0');
  const ssize_t length = ::pread(file.number(), report.data(), report.size(), kReportStart);
  if (length < 2) return std::nullopt;
  return Failure{.code = static_cast<ExitCode>(report[0]),
                 .message = report.substr(2, static_cast<size_t>(length) - 2),
                 .caused_by_peer = report[1] != 0};
}

}  // namespace cairn
