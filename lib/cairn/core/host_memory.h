#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace cairn {

/// What could be allocated now without swapping: the least of what the machine has available and
/// what each enclosing cgroup has left. `root` is where /proc and /sys are found.
int64_t available_host_bytes(const std::filesystem::path& root = "/");

struct ProcessMemory {
  std::string pid;
  std::string name;
  int64_t resident = 0;
  int64_t peak_resident = 0;  ///< Since the process started.
};

ProcessMemory process_memory(const std::string& pid = "self");

/// The processes with the most resident memory, largest first.
std::vector<ProcessMemory> largest_processes(size_t count);

}  // namespace cairn
