#pragma once

#include "cairn/models/model.h"

namespace cairn {

/// Applies `train.clip_grad` to gradients that are `loss_scale` times too large and have that
/// `norm` without it. Returns the factor by which all of them must still be multiplied.
double clip_gradients(const ParameterTable& table, const TrainConfig& config, double norm,
                      double loss_scale);

}  // namespace cairn
