#include "cairn/commands/commands.h"
#include "cairn/setup/load_config.h"
#include "cairn/train/memory_plan.h"

namespace cairn {

PlanReport plan(FileSystem& files, const PlanRequest& request, Gpus& gpus) {
  Config given = load_config(files, request);
  // A plan needs no network, and the settings of a model on the hub do not change its size.
  const bool has_local_weights = given.model.weights && !is_hub_name(*given.model.weights);
  given = has_local_weights ? resolve_for_run(files, given, std::nullopt) : resolve_defaults(given);
  ProcessGroup alone{DistEnv()};
  DistEnv busiest;  // Rank 0 has the most micro-batches, and it saves.
  busiest.world_size = request.nodes * request.processes_per_node;
  busiest.local_world_size = request.processes_per_node;
  const RankContext context = set_up_single_process(given, busiest, gpus);
  const auto [config, data] = open_training_data(files, alone, given);
  const MemoryPlan memory =
      plan_memory(config, alone, context, data, /*chooses=*/!config.train.micro_batch);
  return {.json = memory.to_json(), .text = memory.to_text()};
}

}  // namespace cairn
