#include "cairn/device/autocast.h"

#include <ATen/autocast_mode.h>

namespace cairn {

AutocastScope::AutocastScope(c10::DeviceType device, const std::string& precision)
    : device_(device),
      was_enabled_(at::autocast::is_autocast_enabled(device)),
      previous_type_(at::autocast::get_autocast_dtype(device)) {
  at::autocast::set_autocast_dtype(device, precision == "fp16" ? at::kHalf : at::kBFloat16);
  at::autocast::set_autocast_enabled(device, precision != "fp32");
}

AutocastScope::~AutocastScope() {
  at::autocast::clear_cache();  // It holds casts of weights that are about to change.
  at::autocast::set_autocast_enabled(device_, was_enabled_);
  at::autocast::set_autocast_dtype(device_, previous_type_);
}

std::string current_precision(c10::DeviceType device) {
  if (!at::autocast::is_autocast_enabled(device)) return "fp32";
  return at::autocast::get_autocast_dtype(device) == at::kHalf ? "fp16" : "bf16";
}

}  // namespace cairn
