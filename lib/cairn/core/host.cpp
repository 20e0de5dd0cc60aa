#include "cairn/core/host.h"

#include <pwd.h>
#include <sched.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <map>
#include <thread>

#include "cairn/core/cgroup.h"
#include "cairn/core/error.h"

namespace cairn {

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<int> environment_integer(const char* name, int least) {
  const auto text = environment_variable(name);
  if (!text) return std::nullopt;
  const auto value = parse_integer(*text);
  if (!value || *value < least || *value > std::numeric_limits<int>::max()) {
    refuse("the variable ", name, " is ", in_quotes(*text), "; it must be a whole number from ",
           least);
  }
  return static_cast<int>(*value);
}

int usable_cores(const std::filesystem::path& root) {
  int64_t cores = std::thread::hardware_concurrency();
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) cores = CPU_COUNT(&mask);
  for (const auto& folder : cgroup_folders("cpu", root)) {
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
      std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
      std::ifstream(folder / "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) cores = std::min(cores, (quota + period - 1) / period);
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

std::string home_folder() {
  if (auto home = environment_variable("HOME")) return *home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> texts{};
  getpwuid_r(getuid(), &entry, texts.data(), texts.size(), &found);
  if (found == nullptr) refuse("this user has no home folder; set HOME");
  return entry.pw_dir;
}

std::string host_name() {
  utsname names{};
  ::uname(&names);
  return static_cast<const char*>(names.nodename);
}

std::string describe_processor(const std::filesystem::path& cpuinfo) {
  std::map<std::string, std::string> fields;  // Those of the first core, which an empty line ends.
  std::ifstream file(cpuinfo);
  for (std::string line; std::getline(file, line) && !line.empty();) {
    fields[line.substr(0, line.find_first_of("\t:"))] = line.substr(line.find(':') + 1);
  }
  std::string text = cat("made by", fields["vendor_id"], ", family", fields["cpu family"],
                         ", model", fields["model"], ", with");
  const std::string flags = fields["flags"] + " ";
  for (const char* flag : {"sse4_2", "avx", "avx2", "fma", "avx_ne_convert", "avx512f",
                           "avx512_bf16", "avx512_fp16", "amx_bf16", "amx_fp16"}) {
    if (flags.find(cat(" ", flag, " ")) != std::string::npos) text += cat(" ", flag);
  }
  return text;
}

}  // namespace cairn
