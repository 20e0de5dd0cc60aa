#include "cairn/train/layout.h"

#include <algorithm>

#include "cairn/core/host.h"
#include "cairn/core/log.h"
#include "cairn/device/select.h"
#include "cairn/dist/batch_plan.h"

namespace cairn {
namespace {

int64_t default_threads(const Placement& place) {
  const auto asked = parse_integer(environment_variable("OMP_NUM_THREADS").value_or(""));
  return std::clamp<int64_t>(asked.value_or(usable_cores() / place.local_world_size), 1, 1024);
}

Layout choose_layout(const Config& config, const Placement& place, const Device& device,
                     const std::optional<Layout>& saved) {
  const int64_t global_batch = config.train.global_batch;
  int64_t micro_batch = divide_up(global_batch, place.world_size);
  if (saved) micro_batch = std::min(micro_batch, saved->micro_batch);
  const bool same_kind = saved && saved->device == device.kind();
  return {.build = build_description(),
          .device = device.kind(),
          .hardware = device.hardware(),
          .ranks = place.world_size,
          .threads = config.threads.value_or(same_kind ? saved->threads : default_threads(place)),
          .micro_batch = std::min(config.train.micro_batch.value_or(micro_batch), global_batch)};
}

}  // namespace

std::optional<Layout> saved_layout(const std::optional<Checkpoint>& checkpoint) {
  if (!checkpoint) return std::nullopt;
  return nlohmann::json(checkpoint->manifest.at("layout")).get<Layout>();
}

Workplace set_up_device(Group& group, const Config& config,
                        const std::optional<Checkpoint>& saved) {
  Workplace work;
  group.together([&] {
    work.device = bind_device(config, group.place());
    work.layout = choose_layout(config, group.place(), *work.device, saved_layout(saved));
  });
  work.layout =
      nlohmann::json::parse(group.share(nlohmann::json(work.layout).dump())).get<Layout>();
  group.together([&] {
    if (work.device->kind() != work.layout.device) {
      config.refuse_key("device", "comes to ", work.device->kind(), " here and to ",
                        work.layout.device, " on rank 0; all ranks need the same kind");
    }
  });
  configure_kernels(static_cast<int>(work.layout.threads), config.train.deterministic);
  const std::string backend = group.connect_device(config, *work.device);
  log::info("device: ", work.device->where(), " (", work.layout.hardware, "), ",
            counted(group.size(), "rank"), group.place().launched ? " over " + backend : "", ", ",
            counted(work.layout.threads, "compute thread"), group.size() > 1 ? " each" : "");
  return work;
}

}  // namespace cairn
