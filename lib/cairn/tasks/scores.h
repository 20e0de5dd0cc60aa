#pragma once

#include "cairn/tasks/task.h"

// What the tasks share whose models give scores.
namespace cairn {

/// Refuses scores that a sigmoid or a softmax has just computed. Gradients must be on.
void require_logits(const Config& config, const at::Tensor& scores);

/// Returns each class's weight by `train.class_weights`.
std::vector<double> named_class_weights(const Config& config, const ClassList& classes);

/// Returns what the model gives its last layer for a batch of one, as `cairn predict --embeddings`
/// does.
Prediction embedding_of(Model& model, const at::Tensor& input);

}  // namespace cairn
