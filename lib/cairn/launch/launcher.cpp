#include "cairn/launch/launcher.h"

#include <algorithm>
#include <list>

#include "cairn/core/host.h"
#include "cairn/core/log.h"
#include "cairn/launch/dist_env.h"
#include "cairn/launch/failure_report.h"
#include "cairn/launch/sockets.h"
#include "cairn/launch/stop_signal.h"
#include "cairn/launch/supervisor.h"

namespace cairn {
namespace {

void check_launch_options(const LaunchOptions& options) {
  if (options.node_rank >= options.nodes) {
    refuse("--node-rank ", options.node_rank, " must be below --nnodes ", options.nodes);
  }
  if (options.standalone && options.nodes > 1) {
    refuse("--standalone means one node, but --nnodes is ", options.nodes);
  }
  if (options.nodes > 1 && !options.master_addr) {
    refuse("--nnodes ", options.nodes, " needs --master-addr, the address of node 0");
  }
}

Variables rank_variables(const LaunchOptions& options, int local_rank, const std::string& address,
                         int port, int restarts) {
  const int per_node = options.processes_per_node;
  const std::string rank = cat(options.node_rank * per_node + local_rank);
  const std::string world_size = cat(options.nodes * per_node);
  Variables variables{
      {"RANK", rank},
      {"WORLD_SIZE", world_size},
      {"LOCAL_RANK", cat(local_rank)},
      {"LOCAL_WORLD_SIZE", cat(per_node)},
      {"GROUP_RANK", cat(options.node_rank)},
      {"GROUP_WORLD_SIZE", cat(options.nodes)},
      {"ROLE_NAME", "default"},
      {"ROLE_RANK", rank},
      {"ROLE_WORLD_SIZE", world_size},
      {"MASTER_ADDR", address},
      {"MASTER_PORT", cat(port)},
      {"TORCHELASTIC_RUN_ID", "none"},
      {"TORCHELASTIC_RESTART_COUNT", cat(restarts)},
      {"TORCHELASTIC_MAX_RESTARTS", cat(options.max_restarts)},
      {"TORCHELASTIC_USE_AGENT_STORE", "False"},
      {kLaunchTimeVariable, cat(launch_time_ms())},
  };
  if (per_node > 1) {
    variables["OMP_NUM_THREADS"] = environment_variable("OMP_NUM_THREADS")
                                       .value_or(cat(std::max(1, usable_cores() / per_node)));
  }
  return variables;
}

std::list<RankProcess> start_ranks(const LaunchOptions& options,
                                   const std::vector<std::string>& command,
                                   const FileDescriptor& note, int restarts) {
  const std::string address = options.nodes == 1 ? kLoopback : options.master_addr.value();
  Listener store{.socket = FileDescriptor(),
                 .port = options.master_port.value_or(kDefaultMasterPort)};
  if (options.nodes == 1) {
    store = listen_on(address, options.standalone ? 0 : options.master_port.value_or(0));
  }
  std::list<RankProcess> ranks;
  for (int local = 0; local < options.processes_per_node; ++local) {
    // Only rank 0 gets the socket, and the launcher's own copy closes here.
    const FileDescriptor socket = std::exchange(store.socket, FileDescriptor());
    ranks.emplace_back(options.node_rank * options.processes_per_node + local, command,
                       rank_variables(options, local, address, store.port, restarts), note, socket,
                       options.hides_output);
  }
  return ranks;
}

}  // namespace

ExitCode launch(const LaunchOptions& options, const std::vector<std::string>& command) {
  check_launch_options(options);
  Supervisor supervisor(options.grace_period_s);
  const FileDescriptor note = make_memory_file();
  double pause_s = 0;
  for (int restarts = 0;; ++restarts) {
    try {
      std::list<RankProcess> ranks = start_ranks(options, command, note, restarts);
      return supervisor.supervise(ranks);
    } catch (const Error& error) {
      if (error.code() != ExitCode::kFailed || restarts == options.max_restarts ||
          supervisor.is_stopping()) {
        throw;
      }
      // What keeps a job from starting, such as an outage, will hardly have passed at once.
      constexpr double kFirstPause = 10;
      constexpr double kLongestPause = 300;
      pause_s = supervisor.has_failed_to_start()
                    ? std::clamp(4 * pause_s, kFirstPause, kLongestPause)
                    : 0;
      log::warn(error.what(), "\nrestarting from the newest checkpoint",
                pause_s > 0 ? " in " + format_duration(pause_s) : "", " (restart ", restarts + 1,
                " of ", options.max_restarts, ")");
      if (!supervisor.pause(pause_s)) throw;
    }
  }
}

}  // namespace cairn
