#include "cairn/core/host_memory.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>

#include "cairn/core/text.h"

namespace cairn {
namespace {

constexpr int64_t kKiB = 1024;

/// The number after `label` in a file of "label number" lines. An empty label takes the first.
std::optional<int64_t> number_in(const std::filesystem::path& path, const std::string& label = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    int64_t number = 0;
    if (line.starts_with(label) && std::istringstream(line.substr(label.size())) >> number) {
      return number;
    }
  }
  return std::nullopt;
}

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* stat_prefix;
};

int64_t room_in_cgroup(const std::filesystem::path& root, std::filesystem::path group,
                       const CgroupFiles& names) {
  int64_t room = std::numeric_limits<int64_t>::max();
  // In a container only the top folder may exist, and it is then the container's own.
  for (;; group = group.parent_path()) {
    const std::filesystem::path folder = root / names.mount / group;
    if (const auto limit = number_in(folder / names.limit)) {
      int64_t used = number_in(folder / names.usage).value_or(0);
      // The kernel gives up cached files when it has to.
      for (const char* cache : {"inactive_file ", "active_file "}) {
        used -= number_in(folder / "memory.stat", cat(names.stat_prefix, cache)).value_or(0);
      }
      room = std::min(room, *limit - std::max<int64_t>(used, 0));
    }
    if (group.empty()) return room;
  }
}

}  // namespace

int64_t available_host_bytes(const std::filesystem::path& root) {
  constexpr CgroupFiles kVersion1{.mount = "sys/fs/cgroup/memory",
                                  .limit = "memory.limit_in_bytes",
                                  .usage = "memory.usage_in_bytes",
                                  .stat_prefix = "total_"};
  constexpr CgroupFiles kVersion2{.mount = "sys/fs/cgroup",
                                  .limit = "memory.max",
                                  .usage = "memory.current",
                                  .stat_prefix = ""};
  const auto machine = number_in(root / "proc/meminfo", "MemAvailable:");
  int64_t available = machine ? *machine * kKiB : std::numeric_limits<int64_t>::max() / 2;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool is_version2 = line.starts_with("0::/");
    if (!is_version2 && line.find(":memory:/") == std::string::npos) continue;
    const std::filesystem::path group = line.substr(line.find(":/") + 1);
    available = std::min(available, room_in_cgroup(root, group.relative_path(),
                                                   is_version2 ? kVersion2 : kVersion1));
  }
  return std::max<int64_t>(available, 0);
}

ProcessMemory process_memory(const std::string& pid) {
  const std::filesystem::path folder = "/proc/" + pid;
  std::string name;
  std::getline(std::ifstream(folder / "comm"), name);
  return {.pid = pid,
          .name = name,
          .resident = number_in(folder / "status", "VmRSS:").value_or(0) * kKiB,
          .peak_resident = number_in(folder / "status", "VmHWM:").value_or(0) * kKiB};
}

std::vector<ProcessMemory> largest_processes(size_t count) {
  std::vector<ProcessMemory> all;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::string name = entry.path().filename();
    if (parse_integer(name)) all.push_back(process_memory(name));
  }
  std::ranges::sort(all, std::greater(), &ProcessMemory::resident);
  all.resize(std::min(count, all.size()));
  return all;
}

}  // namespace cairn
