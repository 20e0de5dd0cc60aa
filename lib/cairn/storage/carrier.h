#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cairn/core/file_system.h"

namespace cairn {

/// One part of an upload in parts.
struct Part {
  Path file;
  std::string upload;
  int number = 0;  ///< From 1.
};

/// Takes parts to a bucket in the background, from this process or from another. No call waits for
/// the bucket, or throws for its failures.
class Carrier {
 public:
  struct Report {
    /// The numbers and the ETags of the parts that have arrived since the last report.
    std::vector<std::pair<int, std::string>> arrived;
    /// It is empty unless a part has failed.
    std::string problem;
    /// For how long no byte has moved.
    double idle_s = 0;
  };

  virtual ~Carrier() = default;

  virtual void start(const Part& part, std::shared_ptr<const ReadableFile> bytes) = 0;
  virtual Report report() = 0;
  /// Ends all that is under way, and forgets it.
  virtual void call_off() = 0;
};

/// Returns one that uploads from this process, or refuses if this build has no buckets.
std::unique_ptr<Carrier> make_own_carrier();

}  // namespace cairn
