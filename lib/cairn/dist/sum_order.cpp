#include "cairn/dist/sum_order.h"

#include <ATen/ops/from_blob.h>

#include "cairn/core/hash.h"
#include "cairn/core/random.h"
#include "cairn/device/tensors.h"

namespace cairn {

std::string fingerprint_sum_order(ProcessGroup& group, const std::vector<at::Tensor>& messages) {
  // Numbers with full mantissas and unlike sizes, so that nearly every addition rounds.
  std::vector<float> pattern(size_t{1} << 16U);
  Random random(static_cast<uint64_t>(group.rank()));
  for (float& value : pattern) value = static_cast<float>(random.normal());

  Hasher hasher;
  for (const at::Tensor& message : messages) {
    for_each_chunk(
        message,
        [&](const at::Tensor& part) { part.copy_(at::from_blob(pattern.data(), {part.numel()})); },
        std::ssize(pattern) * message.element_size());
    group.all_reduce(message);
    if (group.is_leader()) {
      const WaitingForPeers waiting;
      for_each_host_chunk(message, [&](std::string_view bytes) { hasher.add(bytes); });
    }
    message.zero_();
  }
  return group.broadcast(hasher.hex());
}

}  // namespace cairn
