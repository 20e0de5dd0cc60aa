#include "cairn/train/layout.h"

#include <algorithm>

#include "cairn/core/host.h"
#include "cairn/core/log.h"
#include "cairn/device/select.h"
#include "cairn/dist/batch_plan.h"
#include "cairn/kernels/kernels.h"

namespace cairn {
namespace {

int64_t default_threads(const Config& config, const Placement& place) {
  if (config.train.is_any_layout()) return 1;
  const auto asked = parse_integer(environment_variable("OMP_NUM_THREADS").value_or(""));
  return std::clamp<int64_t>(asked.value_or(usable_cores() / place.local_world_size), 1, 1024);
}

int64_t default_micro_batch(const Config& config, const Placement& place,
                            const std::optional<Layout>& saved) {
  const int64_t global_batch = config.train.global_batch;
  if (config.train.is_any_layout()) {
    return saved ? saved->micro_batch : std::clamp<int64_t>(divide_up(global_batch, 8), 8, 64);
  }
  const int64_t share = divide_up(global_batch, place.world_size);
  return saved ? std::min(share, saved->micro_batch) : share;
}

Layout choose_layout(const Config& config, const Placement& place, const Device& device,
                     const std::optional<Layout>& saved) {
  const int64_t global_batch = config.train.global_batch;
  const int64_t micro_batch = default_micro_batch(config, place, saved);
  const bool same_kind = saved && saved->device == device.kind();
  return {.build = build_description(),
          .device = device.kind(),
          .hardware = device.hardware(),
          .ranks = place.world_size,
          .threads =
              config.threads.value_or(same_kind ? saved->threads : default_threads(config, place)),
          .micro_batch =
              BatchPlan(global_batch, config.train.micro_batch.value_or(micro_batch)).largest()};
}

int64_t choose_limit(const Config& config, const Placement& place, const Device& device) {
  const int64_t share = device.free_bytes() / ranks_on_device(config, place, device.is_cuda());
  std::optional<int64_t> limit = config.memory.limit;
  if (const auto& by_rank = config.memory.limit_by_rank;
      by_rank && place.rank < std::ssize(*by_rank)) {
    limit = (*by_rank)[static_cast<size_t>(place.rank)];
  }
  if (limit && *limit > share) {
    log::warn("the memory limit is ", format_bytes(*limit), ", but only ", format_bytes(share),
              " are free for each rank");
  }
  return limit.value_or(share);
}

}  // namespace

int64_t Workplace::planning_room() const {
  // A forecast cannot see how CUDA's allocator will fragment, or what cuDNN will load later.
  return device->is_cuda() ? memory_limit - memory_limit / 20 : memory_limit;
}

std::optional<Layout> saved_layout(const std::optional<Checkpoint>& checkpoint) {
  if (!checkpoint) return std::nullopt;
  return nlohmann::json(checkpoint->manifest.at("layout")).get<Layout>();
}

Workplace choose_workplace(const Config& config, const Placement& place, Gpus& gpus,
                           const std::optional<Layout>& saved) {
  Workplace work;
  work.device = bind_device(config, place, gpus);
  work.layout = choose_layout(config, place, *work.device, saved);
  return work;
}

void prepare_workplace(Workplace& work, const Config& config, const Placement& place) {
  configure_kernels(static_cast<int>(work.layout.threads), config.train.deterministic);
  kernels::set_enabled(config.train.own_kernels);
  work.memory_limit = choose_limit(config, place, *work.device);
  work.device->set_limit(work.memory_limit);
}

Workplace set_up_device(Group& group, const Config& config, Gpus& gpus,
                        const std::optional<Checkpoint>& saved) {
  Workplace work;
  group.together(
      [&] { work = choose_workplace(config, group.place(), gpus, saved_layout(saved)); });
  work.layout =
      nlohmann::json::parse(group.share(nlohmann::json(work.layout).dump())).get<Layout>();
  group.together([&] {
    if (work.device->kind() != work.layout.device) {
      config.refuse_key("device", "comes to ", work.device->kind(), " here and to ",
                        work.layout.device, " on rank 0; all ranks need the same kind");
    }
  });
  const std::string backend = group.connect_device(config, *work.device);
  // Together, so that no rank allocates before all have seen what is free.
  group.together([&] { prepare_workplace(work, config, group.place()); });
  log::info("device: ", work.device->where(), " (", work.layout.hardware, "), ",
            counted(group.size(), "rank"), group.place().launched ? " over " + backend : "", ", ",
            counted(work.layout.threads, "compute thread"), " and ",
            format_bytes(work.memory_limit), group.size() > 1 ? " each" : "");
  return work;
}

}  // namespace cairn
