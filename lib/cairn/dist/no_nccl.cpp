#include "cairn/core/error.h"
#include "cairn/dist/backends.h"

namespace cairn {

BackendPtr join_nccl(const StorePtr& /*store*/, const Placement& /*place*/, at::Device /*device*/,
                     std::chrono::milliseconds /*timeout*/) {
  refuse("this is a CPU build of Cairn, without NCCL");
}

}  // namespace cairn
