#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cairn/core/error.h"
#include "cairn/core/log.h"

namespace cairn {

/// For data that is probably not read as its owner means it. A new run is refused. One that is
/// under way keeps its samples, and gets a warning. So does one whose user has confirmed the
/// reading.
template <class... Parts>
void doubt(bool is_settled, const Parts&... parts) {
  if (!is_settled) refuse(parts...);
  log::warn(parts...);
}

/// Counts the cases of one kind of trouble and keeps the first few, for a single warning.
class Findings {
 public:
  /// The parts are joined as by `cat`, but only for a case that is kept.
  template <class... Parts>
  void add(const Parts&... parts) {
    constexpr int64_t kKept = 5;
    constexpr size_t kMaxLength = 1000;
    if (count_++ < kKept) examples_.push_back(cat(parts...).substr(0, kMaxLength));
  }

  int64_t count() const { return count_; }

  /// Returns "a, b and 7 more".
  std::string list() const {
    const int64_t rest = count_ - std::ssize(examples_);
    return join(examples_, ", ") + (rest > 0 ? cat(" and ", rest, " more") : "");
  }

  /// Warns "PROBLEM: CASES; REMEDY", if there is a case.
  void warn(const std::string& problem, const std::string& remedy) const {
    if (count_ > 0) log::warn(problem, ": ", list(), "; ", remedy);
  }

  /// Passes the same to `doubt`.
  void doubt(bool is_settled, const std::string& problem, const std::string& remedy) const {
    if (count_ > 0) cairn::doubt(is_settled, problem, ": ", list(), "; ", remedy);
  }

 private:
  int64_t count_ = 0;
  std::vector<std::string> examples_;
};

}  // namespace cairn
