#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cairn/core/file_system.h"

namespace cairn {

using Variables = std::map<std::string, std::string>;

/// Returns this process's environment with `variables` over it, as NAME=VALUE.
std::vector<std::string> environment_with(Variables variables);
/// Returns pointers to the words, as `execve` takes them.
std::vector<char*> null_terminated(std::vector<std::string>& words);

/// Returns the Python that Cairn's helpers run in.
std::string python_program();

/// Another program that works for this one.
struct Helper {
  std::vector<std::string> command;  ///< The program is looked for on PATH.
  Variables variables;
  int output = -1;               ///< The descriptor for all that it prints.
  std::vector<int> descriptors;  ///< It gets these as 3, 4 and so on.
  /// Whether it leads a process group of its own, and starts with its signals blocked.
  bool is_apart = false;
};

/// Returns nothing if it could not be started.
std::optional<pid_t> start_helper(Helper helper);

/// Runs a helper and waits for it. All that it prints goes to the file `log`. Returns whether it
/// exited with 0, or nothing if it could not be started.
std::optional<bool> run_helper(std::vector<std::string> command, const Path& log);

}  // namespace cairn
