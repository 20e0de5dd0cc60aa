#include "cairn/launch/failure_report.h"

#include <sys/mman.h>

#include <cerrno>

#include "cairn/core/host.h"
#include "cairn/core/log.h"

namespace cairn {

// A report is one byte for the exit code, one for `caused_by_peer`, and the message.

void report_failure(const Failure& failure) {
  if (const auto file = parse_integer(environment_variable(kReportVariable).value_or(""))) {
    const std::string report = cat(static_cast<char>(failure.code),
                                   static_cast<char>(failure.caused_by_peer), failure.message);
    if (::write(static_cast<int>(*file), report.data(), report.size()) > 0) return;
  }
  const auto rank = environment_variable("RANK");
  const bool named = rank && !failure.caused_by_peer;
  log::write(log::Level::kError,
             named ? cat("rank ", *rank, ": ", failure.message) : failure.message);
}

FileDescriptor make_report_file() {
  FileDescriptor file(memfd_create("cairn-report", MFD_CLOEXEC));
  if (!file.is_open()) fail("cannot create a file in memory: ", system_message(errno));
  return file;
}

std::optional<Failure> read_report(const FileDescriptor& file) {
  std::string report(size_t{1} << 16U, '\0');
  const ssize_t length = ::pread(file.number(), report.data(), report.size(), 0);
  if (length < 2) return std::nullopt;
  return Failure{.code = static_cast<ExitCode>(report[0]),
                 .message = report.substr(2, static_cast<size_t>(length) - 2),
                 .caused_by_peer = report[1] != 0};
}

}  // namespace cairn
