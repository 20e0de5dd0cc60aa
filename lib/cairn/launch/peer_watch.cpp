#include "cairn/launch/peer_watch.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <utility>

#include "cairn/core/parallel.h"
#include "cairn/core/text.h"
#include "cairn/launch/stop_signal.h"
#include "cairn/launch/watchdog.h"

namespace cairn {
namespace {

constexpr double kBeatSeconds = 0.2;
/// A launcher that sees its own rank freeze can say more, so it comes first.
constexpr double kLauncherMarginSeconds = 1;
/// It lets a peer that gives up its own wait come first, after which the ranks can still agree.
constexpr double kLateSeconds = 2;

}  // namespace

PeerWatch::PeerWatch(int rank, FileDescriptor socket, double silence_s,
                     std::function<void(const std::string&)> on_lost)
    : rank_(rank), silence_s_(silence_s), on_lost_(std::move(on_lost)) {
  fcntl(socket.number(), F_SETFL, O_NONBLOCK);
  if (rank == 0) {
    listener_ = std::move(socket);
  } else {
    links_.push_back({.socket = std::move(socket), .rank = 0});
    send_to_all(-1);
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

void PeerWatch::send_to_all(int32_t lost_rank) const {
  const Message message{.rank = rank_, .stops = stop_requested() ? 1 : 0, .lost_rank = lost_rank};
  for (const Link& link : links_) {
    send(link.socket.number(), &message, sizeof message, MSG_NOSIGNAL);
  }
}

std::optional<int32_t> PeerWatch::listen() {
  while (listener_.is_open()) {
    FileDescriptor socket(
        accept4(listener_.number(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket.is_open()) break;
    links_.push_back({.socket = std::move(socket), .rank = {}});
  }
  const double limit_s =
      std::min(silence_s_.load(), stop_requested() ? kSilenceAfterStop : silence_s_.load()) +
      kLauncherMarginSeconds;
  std::optional<int32_t> lost;
  for (Link& link : links_) {
    link.silent_s +=
        kBeatSeconds;  // Counted in ticks, so that time spent suspended does not count.
    Message message;
    while (recv(link.socket.number(), &message, sizeof message, MSG_PEEK) == sizeof message &&
           recv(link.socket.number(), &message, sizeof message, 0) > 0) {
      // What a port scanner sends is not a message.
      if (message.rank < 0 || (message.stops != 0 && message.stops != 1)) continue;
      link.rank = message.rank;
      link.silent_s = 0;
      if (message.stops == 1) request_stop();
      if (message.lost_rank >= 0) lost = message.lost_rank;
    }
    if (link.rank && link.silent_s > limit_s) lost = link.rank;
  }
  std::erase_if(links_, [&](const Link& link) { return !link.rank && link.silent_s > limit_s; });
  return lost;
}

void PeerWatch::watch(const std::stop_token& stop) {
  uint64_t seen = watchdog_kicks();
  double waited_s = 0;
  bool has_given_up = false;
  while (sleep_unless_stopped(stop, kBeatSeconds)) {
    const std::optional<int32_t> lost = listen();
    waited_s = seen == watchdog_kicks() && is_waiting_for_peers() ? waited_s + kBeatSeconds : 0;
    seen = watchdog_kicks();
    const bool is_late = rank_ == 0 && waited_s > kLateSeconds && stop_is_overdue(kLateSeconds);
    // It beats on afterwards, so that the others know that this rank lives and may be saving.
    send_to_all(rank_ == 0 ? lost.value_or(is_late ? 0 : -1) : -1);
    if ((!lost && !is_late) || std::exchange(has_given_up, true)) continue;
    const bool is_silent = lost && (lost != 0 || links_.front().silent_s > 0);
    on_lost_(is_silent ? cat("rank ", *lost, " gives no sign of life (dist.silence_s)")
                       : "the stop could wait for them no longer");
  }
}

}  // namespace cairn
