#include "cairn/train/step_totals.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include "cairn/dist/batch_plan.h"

namespace cairn {

StepTotals::StepTotals(int64_t terms, int64_t record_size, int64_t slices, at::Device device) {
  // The record starts at a multiple of 16 bytes.
  const int64_t record_start = 4 * divide_up(kFirstTerm + terms, 4);
  flat_ = at::zeros({slices * divide_up(record_start + record_size, slices)}, device);
  loss_numbers_ = flat_.slice(0, 0, kFirstTerm + terms);
  buffer_record_ = flat_.narrow(0, record_start, record_size);
}

at::Tensor StepTotals::numbers_of(const Loss& loss, int64_t samples) const {
  if (kFirstTerm + std::ssize(loss.terms) != loss_numbers_.numel()) {
    refuse("the task's loss has ", counted(std::ssize(loss.terms), "term"),
           ", but its loss_terms names ", loss_numbers_.numel() - kFirstTerm);
  }
  const at::Tensor value = loss.value.detach().reshape({});
  if (!loss.weight.defined() && loss.terms.empty()) return value.view({1});
  Tensors parts{value, loss.weight.defined()
                           ? loss.weight.detach().to(at::kFloat).sub(samples).reshape({})
                           : at::zeros_like(value)};
  for (const at::Tensor& term : loss.terms) {
    parts.push_back(term.detach().to(at::kFloat).reshape({}));
  }
  return loss.weight.defined() ? at::stack(parts).div_(samples) : at::stack(parts);
}

void StepTotals::add(const at::Tensor& numbers, double share) const {
  // Rounded before it is added, as it is when another rank does the adding.
  loss_numbers_.slice(0, 0, numbers.numel()).add_(numbers.mul(share));
}

at::Tensor value_per_sample(const Loss& loss, int64_t samples) {
  return loss.weight.defined() ? loss.value.div(samples) : loss.value;
}

}  // namespace cairn
