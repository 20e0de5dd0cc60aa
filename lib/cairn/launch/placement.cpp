#include "cairn/launch/placement.h"

#include "cairn/core/error.h"
#include "cairn/core/host.h"
#include "cairn/launch/slurm.h"

namespace cairn {
namespace {

template <class T>
T needed_variable(const char* name, const std::optional<T>& value) {
  if (!value) {
    refuse("WORLD_SIZE is set but ", name, " is not; start the ranks with `cairn run` or torchrun");
  }
  return *value;
}

Placement placement_from_torchrun(int world_size) {
  Placement place;
  if (world_size == 1 && !environment_variable("MASTER_ADDR")) return place;

  place.launched = true;
  place.world_size = world_size;
  place.rank = needed_variable("RANK", environment_integer("RANK", 0));
  place.local_rank = environment_integer("LOCAL_RANK", 0).value_or(0);
  place.local_world_size = environment_integer("LOCAL_WORLD_SIZE", 1).value_or(1);
  place.master_addr = needed_variable("MASTER_ADDR", environment_variable("MASTER_ADDR"));
  place.master_port = needed_variable("MASTER_PORT", environment_integer("MASTER_PORT", 1));
  place.restart_count = environment_integer("TORCHELASTIC_RESTART_COUNT", 0).value_or(0);
  place.agent_has_store = environment_variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  place.store_socket = environment_integer("CAIRN_STORE_FD", 0);
  return place;
}

}  // namespace

Placement placement_from_environment() {
  const auto world_size = environment_integer("WORLD_SIZE", 1);
  // A batch script may export WORLD_SIZE for srun's tasks, but only a launcher sets RANK.
  const auto from_slurm = environment_variable("RANK") ? std::nullopt : placement_from_slurm();
  Placement place = from_slurm.value_or(Placement());
  if (!from_slurm && world_size) place = placement_from_torchrun(*world_size);
  if (place.rank >= place.world_size) {
    refuse("RANK is ", place.rank, ", which is not below WORLD_SIZE (", place.world_size, ")");
  }
  if (place.master_port > 65535) refuse("MASTER_PORT is ", place.master_port, ", above 65535");
  return place;
}

}  // namespace cairn
