#include "cairn/train/output/writer_election.h"

#include <chrono>
#include <thread>

#include "cairn/core/stopwatch.h"
#include "cairn/launch/errand.h"
#include "cairn/train/output/prepare_folder.h"

namespace cairn {
namespace {

/// The lock is free once rank 0 has ended, but not if it is frozen or its node has vanished. Then,
/// and where there is no lock, rank 0 is given time to speak up.
bool has_leader_left(FileSystem& files, RunFolder& folder, const std::string& mark, int64_t step) {
  const bool has_lock = folder.storage().has_shared_locks();
  const auto is_settled = [&] {
    const std::vector<int64_t> steps = folder.steps();
    return folder.claim().read_mark() != mark || (!steps.empty() && steps.back() >= step) ||
           files.exists(folder.root() / kRescueName);
  };
  for (const Stopwatch waited; waited.seconds() < (has_lock ? 3 : 1);) {
    if (is_settled()) return false;
    if (has_lock && folder.try_lock()) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(has_lock ? 20 : 200));
  }
  return !is_settled();
}

}  // namespace

void announce_rescue(FileSystem& files, RunFolder& folder) {
  const auto announce = [&] {
    folder.claim().require();
    write_file(files, folder.root() / kRescueName, folder.claim().own_mark());
  };
  // The others do not wait any longer, and an outage must not hold up the staging.
  Errand errand;
  errand.cancel_after(2);
  try {
    errand.run([&] { warn_if_it_fails(announce, "another rank may save in this one's place"); });
  } catch (const Errand::Cancelled&) {
    return;
  }
}

bool win_run_folder(FileSystem& files, RunFolder& folder, const std::string& mark, int64_t step) {
  return has_leader_left(files, folder, mark, step) && folder.claim().take_from(mark);
}

}  // namespace cairn
