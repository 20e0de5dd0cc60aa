#include "cairn/launch/dist_env.h"

#include <algorithm>

#include "cairn/core/error.h"
#include "cairn/core/host.h"
#include "cairn/launch/slurm.h"

namespace cairn {
namespace {

constexpr LauncherVariables kTorchrun{.sign = "WORLD_SIZE", .launcher = "`cairn run` or torchrun"};

DistEnv placement_from_torchrun(int world_size) {
  DistEnv env;
  if (world_size == 1 && !environment_variable("MASTER_ADDR")) return env;

  env.launched = true;
  env.world_size = world_size;
  env.rank = kTorchrun.number("RANK");
  env.local_rank = environment_integer("LOCAL_RANK", 0).value_or(0);
  env.local_world_size = environment_integer("LOCAL_WORLD_SIZE", 1).value_or(1);
  env.master_addr = kTorchrun.text("MASTER_ADDR");
  env.master_port = kTorchrun.number("MASTER_PORT", 1);
  env.restart_count = environment_integer("TORCHELASTIC_RESTART_COUNT", 0).value_or(0);
  env.agent_has_store = environment_variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  env.store_socket = environment_integer("CAIRN_STORE_FD", 0);
  return env;
}

/// Open MPI's variables, or those of Hydra, which starts MPICH and Intel MPI.
std::optional<DistEnv> placement_from_mpirun() {
  const bool is_open_mpi = environment_variable("OMPI_COMM_WORLD_SIZE").has_value();
  const LauncherVariables mpirun{.sign = is_open_mpi ? "OMPI_COMM_WORLD_SIZE" : "MPI_LOCALNRANKS",
                                 .launcher = "mpirun"};
  if (!environment_variable(mpirun.sign)) return std::nullopt;
  DistEnv env;
  env.world_size = mpirun.number(is_open_mpi ? "OMPI_COMM_WORLD_SIZE" : "PMI_SIZE", 1);
  if (env.world_size == 1) return env;
  env.launched = true;
  env.rank = mpirun.number(is_open_mpi ? "OMPI_COMM_WORLD_RANK" : "PMI_RANK");
  env.local_rank = mpirun.number(is_open_mpi ? "OMPI_COMM_WORLD_LOCAL_RANK" : "MPI_LOCALRANKID");
  env.local_world_size =
      mpirun.number(is_open_mpi ? "OMPI_COMM_WORLD_LOCAL_SIZE" : "MPI_LOCALNRANKS", 1);
  if (!env.is_single_node() && !environment_variable("MASTER_ADDR")) {
    refuse(
        "mpirun started ranks on several nodes, but MASTER_ADDR is not set; pass the address of "
        "rank 0's node, with ",
        is_open_mpi ? "-x MASTER_ADDR=HOST" : "-genv MASTER_ADDR HOST");
  }
  env.master_addr = environment_variable("MASTER_ADDR").value_or(kLoopback);
  env.master_port = environment_integer("MASTER_PORT", 1).value_or(kDefaultMasterPort);
  return env;
}

/// mpirun comes first, because under Slurm it starts its own daemons with srun.
std::optional<DistEnv> placement_from_cluster() {
  auto env = placement_from_mpirun();
  return env ? env : read_slurm_env();
}

}  // namespace

int DistEnv::core_share() const {
  const int usable = usable_cores();
  return std::clamp(own_cores.value_or(usable / local_world_size), 1, usable);
}

std::string LauncherVariables::text(const char* name) const {
  const auto value = environment_variable(name);
  if (!value) refuse(sign, " is set but ", name, " is not; start the ranks with ", launcher);
  return *value;
}

int LauncherVariables::number(const char* name, int least) const {
  text(name);
  return environment_integer(name, least).value();
}

DistEnv read_dist_env() {
  const auto world_size = environment_integer("WORLD_SIZE", 1);
  // A batch script may export WORLD_SIZE for srun's tasks, but only a launcher sets RANK.
  const auto from_cluster = environment_variable("RANK") ? std::nullopt : placement_from_cluster();
  DistEnv env = from_cluster.value_or(DistEnv());
  if (!from_cluster && world_size) env = placement_from_torchrun(*world_size);
  if (env.rank >= env.world_size) {
    refuse("RANK is ", env.rank, ", which is not below WORLD_SIZE (", env.world_size, ")");
  }
  // Whatever name the launcher has for this node, its ranks need no other interface.
  if (env.launched && env.is_single_node() && !env.agent_has_store) env.master_addr = kLoopback;
  if (env.master_port > 65535) refuse("MASTER_PORT is ", env.master_port, ", above 65535");
  return env;
}

}  // namespace cairn
