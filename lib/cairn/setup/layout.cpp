#include "cairn/setup/layout.h"

#include <algorithm>

#include "cairn/core/host.h"
#include "cairn/device/select.h"
#include "cairn/dist/batch_plan.h"
#include "cairn/formats/image.h"

namespace cairn {
namespace {

int64_t default_threads(const DistEnv& env) {
  const auto asked = parse_integer(environment_variable("OMP_NUM_THREADS").value_or(""));
  return std::clamp<int64_t>(asked.value_or(env.core_share()), 1, 1024);
}

}  // namespace

Layout choose_layout(const Config& config, const DistEnv& env, const Device& device,
                     const std::optional<Layout>& saved) {
  const int64_t global_batch = config.train.global_batch;
  const int64_t micro_batch = saved ? saved->micro_batch : divide_up(global_batch, env.world_size);
  const bool same_kind = saved && saved->device == device.kind();
  const bool has_host_ema = device.has_own_memory() && config.ema.on_host;
  return {.build = build_description(),
          .device = device.kind(),
          .hardware = device.hardware(),
          .ranks = env.world_size,
          .threads = config.threads.value_or(same_kind ? saved->threads : default_threads(env)),
          .micro_batch =
              BatchPlan(global_batch, config.train.micro_batch.value_or(micro_batch)).largest(),
          .processor =
              cat(device.processor(), has_host_ema ? ", and a host " + describe_processor() : ""),
          .libraries = cat(device.libraries(), ", ", jpeg_library()),
          .variables = kernel_variables(),
          .kernels = device.has_own_memory() ? std::optional("first choices") : std::nullopt};
}

bool note_kernel_fallback(Layout& layout) {
  const std::string fallbacks = "some taken for want of memory";
  return std::exchange(layout.kernels, fallbacks) != fallbacks;
}

}  // namespace cairn
