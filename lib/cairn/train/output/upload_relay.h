#pragma once

#include <thread>

#include "cairn/dist/process_group.h"
#include "cairn/storage/carrier.h"

namespace cairn {

/// Lends rank 0 the other ranks' links to the bucket. Rank 0 hands them parts of a staged
/// checkpoint, and a thread in each uploads those. An upload never depends on them.
class UploadRelay {
 public:
  /// All ranks make one.
  explicit UploadRelay(const ProcessGroup& group);
  UploadRelay(const UploadRelay&) = delete;
  UploadRelay& operator=(const UploadRelay&) = delete;
  /// Without a call of `end`, as after an error, the thread serves until the process exits.
  ~UploadRelay();

  /// For rank 0. They last as long as this object.
  Carriers carriers();

  /// All ranks call it. From then on, the carriers fail.
  void end();

 private:
  class RemoteCarrier;

  std::vector<std::unique_ptr<RemoteCarrier>> carriers_;
  std::thread server_;
};

}  // namespace cairn
