#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cairn/core/error.h"
#include "cairn/core/file_descriptor.h"

namespace cairn {

using Variables = std::map<std::string, std::string>;

/// One rank as its launcher sees it. The process dies with this object, and with the launcher.
class RankProcess {
 public:
  /// Runs `command` with `variables` over the launcher's own. It inherits `socket`, if that is
  /// open.
  RankProcess(int rank, std::vector<std::string> command, Variables variables,
              const FileDescriptor& socket);
  RankProcess(const RankProcess&) = delete;
  RankProcess& operator=(const RankProcess&) = delete;
  ~RankProcess();

  /// Does not block.
  bool has_ended();

  void send(int signal);

  /// Whether it has been seen to end, on a signal to stop.
  bool was_interrupted() const;

  /// Once it has ended: why it failed, if it did. The message names the rank at fault.
  std::optional<Failure> failure() const;

 private:
  int rank_;
  FileDescriptor report_;
  pid_t pid_ = -1;
  bool ended_ = false;
  int status_ = 0;
};

}  // namespace cairn
