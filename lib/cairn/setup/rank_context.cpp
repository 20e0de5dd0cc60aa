#include "cairn/setup/rank_context.h"

#include <algorithm>
#include <climits>
#include <set>

#include "cairn/core/log.h"
#include "cairn/device/select.h"
#include "cairn/device/warm_up.h"
#include "cairn/dist/batch_plan.h"
#include "cairn/kernels/deterministic_gradients.h"
#include "cairn/kernels/kernels.h"
#include "cairn/setup/mixed_hardware.h"

namespace cairn {
namespace {

void prepare_kernels(const RankContext& context, const Config& config) {
  configure_kernels(static_cast<int>(context.layout.threads), config.train);
  kernels::set_enabled(config.train.own_kernels);
  // The CPU's own gradients are all deterministic.
  const bool replaces = config.train.deterministic && context.device->has_own_memory();
  kernels::use_deterministic_gradients(replaces ? std::optional(context.device->where().type())
                                                : std::nullopt);
  const bool wants_gpu_kernels =
      config.train.gpu_kernels == true && context.device->has_own_memory();
  if (wants_gpu_kernels && !kernels::has_gpu_kernels(context.device->where())) {
    config.refuse_key("train.gpu_kernels", "is true, but this build has none for the ",
                      context.device->hardware(),
                      "; they need nvcc at build time and a GPU from Volta on, so set it to false");
  }
  kernels::set_gpu_enabled(wants_gpu_kernels);
  warm_up_libraries(*context.device, config.train.precision);
}

/// `unspent` is memory that is free now, but that the rank will not have for its tensors.
void set_memory_limit(RankContext& context, const Config& config, const DistEnv& env,
                      int64_t unspent = 0) {
  const int64_t sharers = ranks_on_device(config, env, context.device->has_own_memory());
  context.free_share = std::max<int64_t>(free_share_of(*context.device, sharers) - unspent, 0);
  std::optional<int64_t> limit = config.memory.limit;
  if (const auto& by_rank = config.memory.limit_by_rank;
      by_rank && env.rank < std::ssize(*by_rank)) {
    limit = (*by_rank)[static_cast<size_t>(env.rank)];
  }
  if (limit && *limit > context.free_share) {
    log::warn("the memory limit is ", format_bytes(*limit), ", but only ",
              format_bytes(context.free_share), " are free for each rank");
  }
  context.memory_limit = limit.value_or(context.free_share);
  context.device->set_limit(context.memory_limit);
}

void warn_unless_empty(const std::string& warning) {
  if (!warning.empty()) log::warn(warning);
}

/// What the user should know about this rank's device, or "".
std::string device_warning(const Config& config, const DistEnv& env, const Device& device,
                           Gpus& gpus) {
  if (config.train.precision == "bf16" && !device.suits_bf16()) {
    return cat("the ", device.hardware(), " is older than Ampere and has no bf16 units, so ",
               "train.precision: bf16 is many times slower than it need be; use fp16");
  }
  const bool wanted_gpu = config.device == "auto" && !device.has_own_memory();
  return wanted_gpu && env.local_rank == 0 ? unusable_gpu_warning(gpus.survey()) : "";
}

}  // namespace

int64_t free_share_of(const Device& device, int64_t sharers) {
  const int64_t share = device.free_bytes() / sharers;
  if (!device.has_own_memory()) return share;
  return std::max<int64_t>(share - device.library_reserve().kernels, 0) + device.memory_use().held;
}

int64_t RankContext::planning_room() const {
  if (!device->has_own_memory()) return memory_limit;
  // A few steps do not show all the ways in which a GPU's allocator will fragment.
  const int64_t limit = std::min(memory_limit, free_share);
  return limit - limit / 20;
}

int64_t RankContext::limit_with_room_for(int64_t bytes) const {
  return device->has_own_memory() ? bytes + divide_up(bytes, 19) : bytes;
}

RankContext set_up_single_process(const Config& config, const DistEnv& job, Gpus& gpus) {
  // One GPU stands for all of the job's: rank 0's if this machine has it, and otherwise the first.
  GpuSurvey survey = config.device == "cpu" ? GpuSurvey() : gpus.survey();
  const int visible = std::exchange(survey.count, survey.count > 0 ? INT_MAX : 0);
  const auto gpu = choose_gpu(config, job, survey);
  RankContext context;
  context.env = job;
  context.device = gpu ? gpus.open(*gpu < visible ? *gpu : 0) : make_cpu_device();
  context.layout = choose_layout(config, job, *context.device, std::nullopt);
  warn_unless_empty(device_warning(config, job, *context.device, gpus));
  prepare_kernels(context, config);
  set_memory_limit(context, config, job,
                   job.world_size > 1 ? context.device->library_reserve().collectives : 0);
  context.free_share = context.memory_limit;  // A larger limit asks about a larger GPU.
  return context;
}

void follow_checkpoint(RankContext& context, ProcessGroup& group, const Config& config,
                       const std::optional<Checkpoint>& saved) {
  const Layout layout = group.broadcast(
      choose_layout(config, group.env(), *context.device,
                    saved ? std::optional(saved->manifest.run.layout) : std::nullopt));
  context.layout.threads = layout.threads;
  context.layout.micro_batch = layout.micro_batch;
  group.all_or_none([&] { prepare_kernels(context, config); });
}

RankContext set_up_device(ProcessGroup& group, const Config& config, Gpus& gpus,
                          const std::optional<Checkpoint>& saved) {
  const DistEnv& env = group.env();
  RankContext context;
  context.env = env;
  std::string warning;
  group.all_or_none([&] {
    context.device = bind_device(config, env, gpus);
    context.layout =
        choose_layout(config, env, *context.device,
                      saved ? std::optional(saved->manifest.run.layout) : std::nullopt);
    warning = device_warning(config, env, *context.device, gpus);
  });
  const std::vector<std::string> warnings = group.gather(warning);
  for (const std::string& text : std::set(warnings.begin(), warnings.end())) {
    warn_unless_empty(text);
  }
  const std::vector<Layout> layouts = group.gather(context.layout);
  context.layout = layouts.front();
  group.all_or_none([&] {
    if (context.device->kind() != context.layout.device) {
      config.refuse_key("device", "comes to ", context.device->kind(), " here and to ",
                        context.layout.device, " on rank 0; all ranks need the same kind");
    }
  });
  const std::string differences = merge_rank_layouts(layouts, config.train, context.layout);
  warn_unless_empty(differences);
  context.ranks_are_alike = differences.empty();
  const std::string backend = group.connect_device(config, *context.device);
  group.all_or_none([&] { prepare_kernels(context, config); });
  // Together, so that no rank allocates before all have seen what is free.
  group.all_or_none([&] { set_memory_limit(context, config, env); });
  log::info("device: ", context.device->where(), " (", context.layout.hardware, "), ",
            counted(group.size(), "rank"), env.launched ? " over " + backend : "", ", ",
            counted(context.layout.threads, "compute thread"), " and ",
            format_bytes(context.memory_limit), group.size() > 1 ? " each" : "");
  return context;
}

}  // namespace cairn
