#include "cairn/setup/handover.h"

#include <thread>

#include "cairn/core/log.h"
#include "cairn/core/stopwatch.h"
#include "cairn/report/status_file.h"

namespace cairn {

void wait_for_stopping_job(FileSystem& files, const Path& run) {
  // It writes its status every ten seconds, for as long as it lives.
  constexpr double kSilenceSeconds = 15;
  constexpr double kLongestWaitSeconds = 240;
  const Stopwatch waited;
  Stopwatch silent;
  for (Json updated;
       silent.seconds() < kSilenceSeconds && waited.seconds() < kLongestWaitSeconds;) {
    const Json status = read_status(files, run);
    if (status.is_null() || status.at("state") != "running" ||
        status.value("stopping", Json()) != true) {
      return;
    }
    if (updated.is_null()) {
      log::info("run: waiting for the last checkpoint of the job that is stopping");
    }
    if (std::exchange(updated, status.at("updated")) != status.at("updated")) silent.restart();
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
  }
}

bool take_over_folder(FileSystem& files, ProcessGroup& group, const RunSetup& setup) {
  bool is_current = true;
  group.on_leader([&] {
    RunFolder& folder = *setup.folder;
    if (folder.storage().has_shared_locks()) return;
    wait_for_stopping_job(files, folder.root());
    folder.claim().take(setup.job);
    const std::vector<int64_t> steps = folder.steps();
    is_current = steps.empty() || steps.back() <= setup.newest_step_seen;
    if (!is_current) log::info("run: the job before has saved step ", steps.back(), " meanwhile");
  });
  return group.broadcast(is_current);
}

}  // namespace cairn
