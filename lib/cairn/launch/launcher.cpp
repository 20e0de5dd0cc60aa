#include "cairn/launch/launcher.h"

#include <algorithm>
#include <csignal>
#include <ctime>
#include <list>

#include "cairn/core/host.h"
#include "cairn/core/stopwatch.h"
#include "cairn/launch/rank_process.h"
#include "cairn/launch/sockets.h"
#include "cairn/launch/stop_signal.h"

namespace cairn {
namespace {

constexpr int kDefaultMasterPort = 29500;
constexpr const char* kLoopback = "127.0.0.1";
/// After a rank has failed because of another, how long to wait for the other's own error.
constexpr double kWaitForCauseSeconds = 3;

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
                         int port) {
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
      {"TORCHELASTIC_RESTART_COUNT", "0"},
      {"TORCHELASTIC_MAX_RESTARTS", "0"},
      {"TORCHELASTIC_USE_AGENT_STORE", "False"},
  };
  const auto unless_set = [&variables](const char* name, const std::string& value) {
    variables[name] = environment_variable(name).value_or(value);
  };
  unless_set("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  if (per_node > 1) unless_set("OMP_NUM_THREADS", cat(std::max(1, usable_cores() / per_node)));
  return variables;
}

/// Blocks the signals that `supervise` waits for, so that none is missed while ranks start.
sigset_t block_launcher_signals() {
  struct sigaction standard{};
  standard.sa_handler = SIG_DFL;
  sigaction(SIGCHLD, &standard, nullptr);  // Ignored, it would discard the ranks' exit codes.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  for (const int signal : kStopSignals) sigaddset(&signals, signal);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

/// The failure of an ended rank. One that is the rank's own comes before one caused by a peer.
std::optional<Failure> most_telling_failure(std::list<RankProcess>& ranks) {
  std::optional<Failure> chosen;
  for (RankProcess& rank : ranks) {
    const auto failure = rank.has_ended() ? rank.failure() : std::nullopt;
    if (failure && (!chosen || (chosen->caused_by_peer && !failure->caused_by_peer))) {
      chosen = failure;
    }
  }
  return chosen;
}

ExitCode supervise(std::list<RankProcess>& ranks, const sigset_t& signals) {
  Stopwatch since_all_was_well;
  int interrupts = 0;
  while (true) {
    const bool all_ended = std::ranges::all_of(ranks, &RankProcess::has_ended);
    const auto failure = most_telling_failure(ranks);
    // Ranks stop together, except at the start: there one leaves alone, and its peers then fail or
    // wait.
    if ((!failure || failure->caused_by_peer) &&
        std::ranges::any_of(ranks, &RankProcess::was_interrupted)) {
      if (all_ended) return ExitCode::kInterrupted;
      for (RankProcess& rank : ranks) rank.send(SIGTERM);
    } else if (!failure) {
      if (all_ended) return ExitCode::kDone;
      since_all_was_well.restart();
    } else if (all_ended || !failure->caused_by_peer ||
               since_all_was_well.seconds() > kWaitForCauseSeconds) {
      throw Error(failure->code, failure->message);
    }

    const timespec pause{.tv_sec = 0, .tv_nsec = 100'000'000};
    const int signal = sigtimedwait(&signals, nullptr, &pause);
    if (signal < 0 || signal == SIGCHLD) continue;
    if (signal == SIGINT && ++interrupts > 1) fail("interrupted twice; ended without saving");
    // Always SIGTERM: a terminal sends Ctrl-C to the ranks too, and they would count it twice.
    for (RankProcess& rank : ranks) rank.send(SIGTERM);
  }
}

}  // namespace

ExitCode launch(const LaunchOptions& options, const std::vector<std::string>& command) {
  check_launch_options(options);
  const std::string address =
      options.standalone ? kLoopback : options.master_addr.value_or(kLoopback);
  Listener store{.socket = FileDescriptor(),
                 .port = options.master_port.value_or(kDefaultMasterPort)};
  if (options.nodes == 1) {
    store = listen_on(address, options.standalone ? 0 : options.master_port.value_or(0));
  }

  const sigset_t signals = block_launcher_signals();
  std::list<RankProcess> ranks;
  for (int local = 0; local < options.processes_per_node; ++local) {
    // Only rank 0 gets the socket, and the launcher's own copy closes here.
    const FileDescriptor socket = std::exchange(store.socket, FileDescriptor());
    ranks.emplace_back(options.node_rank * options.processes_per_node + local, command,
                       rank_variables(options, local, address, store.port), socket);
  }
  return supervise(ranks, signals);
}

}  // namespace cairn
