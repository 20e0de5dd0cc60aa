#include "cairn/core/host_memory.h"

#include "support/testing.h"

namespace cairn {

TEST_CASE("available memory is the least that the machine and each enclosing cgroup have left") {
  const Scratch scratch;
  const auto put = [&scratch](const Path& path, const std::string& text) {
    local_file_system().make_folders(scratch / path.parent_path());
    scratch.write(path, text);
  };
  put("proc/meminfo", "MemTotal: 900 kB\nMemFree: 5 kB\nMemAvailable:     100 kB\n");
  REQUIRE(available_host_bytes(scratch / "") == 102'400);

  put("proc/self/cgroup", "0::/slurm/job\n");
  put("sys/fs/cgroup/slurm/job/memory.max", "max\n");
  put("sys/fs/cgroup/slurm/memory.max", "50000\n");
  put("sys/fs/cgroup/slurm/memory.current", "30000\n");
  put("sys/fs/cgroup/slurm/memory.stat", "anon 23000\ninactive_file 4000\nactive_file 3000\n");
  REQUIRE(available_host_bytes(scratch / "") == 27'000);

  put("proc/self/cgroup", "5:cpu:/a\n4:memory:/docker/not-mounted-here\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n");
  put("sys/fs/cgroup/memory/memory.usage_in_bytes", "2000\n");
  REQUIRE(available_host_bytes(scratch / "") == 7000);
}

}  // namespace cairn
