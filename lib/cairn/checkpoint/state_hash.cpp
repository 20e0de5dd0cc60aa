#include "cairn/checkpoint/state_hash.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "cairn/core/hash.h"
#include "cairn/core/host.h"

namespace cairn {

NamedTensors replicas_in(const Stateful& part) {
  NamedTensors tensors = part.tensors();
  Owners owners = part.owners();
  std::erase_if(tensors,
                [&owners](const NamedTensor& named) { return owners[named.name].is_sole_holder; });
  return tensors;
}

std::string hash_state(const StateList& state) {
  Hasher hasher;
  const auto add = [&hasher](const at::Tensor& flat) {
    for_each_host_chunk(flat, [&hasher](std::string_view bytes) { hasher.add(bytes); });
    kick_watchdog();
  };
  std::vector<at::Tensor> on_device;
  for (const StatePart& part : state) {
    for (const NamedTensor& named : replicas_in(*part.state)) {
      // In the order of memory, which is the same on all ranks and needs no conversion.
      const at::Tensor flat = flat_view(named.tensor);
      !flat.is_cpu() && flat.element_size() % 4 == 0 ? on_device.push_back(flat) : add(flat);
    }
    hasher.add(json_text(part.state->scalars()));
  }
  if (!on_device.empty()) {
    const at::Tensor sums =
        at::empty({std::ssize(on_device)}, on_device[0].options().dtype(at::kInt));
    sum_words(on_device, sums);
    add(sums);
  }
  return hasher.hex();
}

std::string find_disagreement(ProcessGroup& group, const std::string& own_hash) {
  const std::vector<std::string> hashes = group.gather(own_hash);
  const auto holders = [&hashes](const std::string& hash) {
    return std::ranges::count(hashes, hash);
  };
  if (holders(hashes.front()) == group.size()) return "";

  const std::vector<std::string> hosts = group.gather(host_name());
  std::vector<std::string> suspects;
  for (size_t rank = 0; rank < hashes.size(); ++rank) {
    if (2 * holders(hashes[rank]) <= group.size()) {
      suspects.push_back(cat("rank ", rank, " on ", hosts[rank]));
    }
  }
  return suspects.size() == hashes.size()
             ? "the state differs between " + join_some(suspects) + ", and there is no majority"
             : "the state of " + join_some(suspects) + " differs from that of the other ranks";
}

}  // namespace cairn
