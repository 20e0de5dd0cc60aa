#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace cairn {

/// An empty variable counts as unset.
std::optional<std::string> environment_variable(const char* name);

/// Refuses a value that is not an integer of at least `least`.
std::optional<int> environment_integer(const char* name, int least);

/// The cores that this process may use, given its affinity mask and its container's quota.
int usable_cores(const std::filesystem::path& root = "/");

std::string host_name();

/// Returns `HOME`, or else the user database's entry. It refuses if there is neither.
std::string home_folder();

/// The processor's maker and design, and those of its instructions that math libraries choose
/// their kernels by.
std::string describe_processor(const std::filesystem::path& cpuinfo = "/proc/cpuinfo");

}  // namespace cairn
