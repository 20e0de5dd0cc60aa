#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <optional>
#include <string>
#include <thread>

#include "cairn/core/file_descriptor.h"

namespace cairn {

/// A thread that exchanges signs of life between rank 0 and each other rank, and passes a stop on.
///
/// A collective cannot tell a peer that has vanished from one that is slow, but these signs come
/// whatever a rank is doing. After a stop, rank 0 also gives up on peers that live but do not come.
class PeerWatch {
 public:
  /// `socket` listens on rank 0, and is connected to that one on the others. `on_lost` is called
  /// once, on the thread, with the cause.
  PeerWatch(int rank, FileDescriptor socket, double silence_s,
            std::function<void(const std::string&)> on_lost);

  void set_silence(double seconds) { silence_s_ = seconds; }

 private:
  struct Message {
    int32_t rank = 0;
    int32_t stops = 0;
    int32_t lost_rank = -1;
  };
  struct Link {
    FileDescriptor socket;
    std::optional<int32_t> rank;  ///< Rank 0 learns it from the first message.
    double silent_s = 0;
  };

  void watch(const std::stop_token& stop);
  void send_to_all(int32_t lost_rank) const;
  /// Takes the messages that have come. Returns a rank that is lost, if there is one.
  std::optional<int32_t> listen();

  int rank_;
  FileDescriptor listener_;
  std::list<Link> links_;
  std::atomic<double> silence_s_;
  std::function<void(const std::string&)> on_lost_;
  std::jthread thread_;
};

}  // namespace cairn
