#include "cairn/checkpoint/claim.h"

#include <iomanip>
#include <random>
#include <thread>

#include "cairn/core/file_names.h"
#include "cairn/core/host.h"

namespace cairn {
namespace {

/// All have one length, so that of two marks that are written in place, one stays whole.
std::string random_word() {
  std::random_device random;
  return cat(std::hex, std::setfill('0'), std::setw(8), random(), std::setw(8), random());
}

std::string new_mark(const std::string& job) {
  return cat(job.empty() ? random_word() : job, " ", random_word(), " on ", host_name(), "\n");
}

}  // namespace

void Claim::take(const std::string& job) {
  mark_ = new_mark(job);
  FileReplacement replacement(files_, root_ / kClaimName, random_word());
  replacement.file().append(mark_);
  replacement.commit();
  // A process that died while it claimed the folder has left its attempt behind.
  for (const std::string& name : files_.list(root_)) {
    if (name.starts_with(kPartialPrefix) && name.ends_with(kClaimName)) {
      files_.remove(root_ / name);
    }
  }
}

bool Claim::take_from(const std::string& mark) {
  mark_ = new_mark(job_of(mark));
  try {
    // A bucket refuses the write if the object changes after this line.
    FileReplacement replacement(files_, root_ / kClaimName, random_word());
    if (read_mark() != mark) return false;
    replacement.file().append(mark_);
    replacement.commit();
  } catch (const Error&) {
    if (read_mark() == mark) throw;
  }
  // A disk without locks lets several come this far, and the last claim holds.
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  return read_mark() == mark_;
}

std::string Claim::read_mark() const {
  constexpr uint64_t kMaxBytes = 1024;
  const Path path = root_ / kClaimName;
  return files_.is_file(path) ? read_start(*files_.open(path), kMaxBytes) : "";
}

void Claim::require() const {
  if (mark_.empty()) return;
  const std::string found = read_mark();
  if (found == mark_) return;
  if (job_of(found) == job_of(mark_)) {
    throw LostClaimError(ExitCode::kFailed, cat("another rank of this job has taken over ", root_));
  }
  throw LostClaimError(ExitCode::kBadInput,
                       cat("the run folder ", root_,
                           " was deleted, moved or taken over by another job, so this job ",
                           "ends without changing it"));
}

}  // namespace cairn
