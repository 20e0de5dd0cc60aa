#pragma once

#include <optional>
#include <string>

namespace cairn {

/// Another rank's process on this machine.
class PeerProcess {
 public:
  /// What this process tells the others of itself.
  static std::string describe_own();
  /// Nothing if that process is on another machine, in another container, or has ended.
  static std::optional<PeerProcess> find(const std::string& description);

  /// Whether that process was on this machine, and is gone.
  static bool is_gone(const std::string& description);

  bool has_ended() const;
  /// It has not ended, and no signal has stopped it.
  bool is_running() const;

 private:
  explicit PeerProcess(std::string folder) : folder_(std::move(folder)) {}

  std::string folder_;
};

}  // namespace cairn
