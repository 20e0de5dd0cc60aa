#include "cairn/train/output/writer_election.h"

#include <chrono>
#include <thread>

#include "cairn/core/stopwatch.h"
#include "cairn/train/output/prepare_folder.h"

namespace cairn {
namespace {

/// The lock is free once rank 0 has ended. Where there is none, rank 0 is given time to speak up.
bool has_leader_left(FileSystem& files, RunFolder& folder, const std::string& mark, int64_t step) {
  const bool has_lock = folder.storage().has_shared_locks();
  const auto is_settled = [&] {
    const std::vector<int64_t> steps = folder.steps();
    return folder.claim().read_mark() != mark || (!steps.empty() && steps.back() >= step) ||
           (!has_lock && files.exists(folder.root() / kRescueName));
  };
  for (const Stopwatch waited; waited.seconds() < (has_lock ? 3 : 1);) {
    if (is_settled()) return false;
    if (has_lock && folder.try_lock()) return !is_settled();
    std::this_thread::sleep_for(std::chrono::milliseconds(has_lock ? 20 : 200));
  }
  return !has_lock && !is_settled();
}

}  // namespace

void announce_rescue(FileSystem& files, RunFolder& folder) {
  if (folder.storage().has_shared_locks()) return;
  warn_if_it_fails(
      [&] {
        folder.claim().require();
        write_file(files, folder.root() / kRescueName, folder.claim().own_mark());
      },
      "another rank may save in this one's place");
}

bool win_run_folder(FileSystem& files, RunFolder& folder, const std::string& mark, int64_t step) {
  return has_leader_left(files, folder, mark, step) && folder.claim().take_from(mark);
}

}  // namespace cairn
