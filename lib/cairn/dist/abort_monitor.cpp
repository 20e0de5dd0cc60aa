#include "cairn/dist/abort_monitor.h"

#include <algorithm>

#include "cairn/core/error.h"
#include "cairn/core/log.h"
#include "cairn/core/parallel.h"

namespace cairn {

AbortMonitor::AbortMonitor(BackendPtr backend, std::vector<PeerProcess> peers)
    : backend_(std::move(backend)),
      peers_(std::move(peers)),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

bool AbortMonitor::has_aborted() const {
  // The backend notes an error before it aborts by itself.
  return has_aborted_ || backend_->getError() != c10d::ErrorType::SUCCESS;
}

void AbortMonitor::watch(const std::stop_token& stop) {
  while (!has_aborted() && std::ranges::none_of(peers_, &PeerProcess::has_ended)) {
    if (!sleep_unless_stopped(stop, 0.1)) return;
  }
  has_aborted_ = true;
  try {
    backend_->abort();
  } catch (...) {
    log::warn_for_node("cannot abort the GPU's collectives: ",
                       describe_failure(std::current_exception()).message);
  }
}

}  // namespace cairn
