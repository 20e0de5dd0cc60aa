#include "cairn/optim/loss_scaler.h"

#include <algorithm>
#include <limits>

namespace cairn {

void LossScaler::update(bool finite) {
  if (!finite) {
    scale_ = std::max(scale_ / 2, 1.0);
    growth_counter_ = 0;
  } else if (++growth_counter_ >= growth_interval_) {
    if (2 * scale_ <= std::numeric_limits<float>::max()) scale_ *= 2;
    growth_counter_ = 0;
  }
}

Json LossScaler::scalars() const {
  return {{"scale", scale_}, {"growth_counter", growth_counter_}};
}

void LossScaler::restore_scalars(const Json& saved) {
  saved.at("scale").get_to(scale_);
  saved.at("growth_counter").get_to(growth_counter_);
}

}  // namespace cairn
