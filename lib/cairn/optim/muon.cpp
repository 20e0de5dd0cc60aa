// Jordan et al.'s Muon, with timm's settings: a matrix steps along its orthogonalised momentum, and
// every other parameter is left to AdamW.
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_lerp.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/baddbmm.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/zeros.h>

#include <array>
#include <cmath>

#include "cairn/optim/optimizers.h"

namespace cairn {
namespace {

bool suits_muon(const at::Tensor& parameter) {
  if (parameter.dim() < 2 || parameter.size(0) <= 1 || parameter.size(1) <= 1) return false;
  const int64_t shorter = std::min(parameter.size(0), parameter.numel() / parameter.size(0));
  return shorter >= 4 && parameter.numel() / shorter <= 128 * shorter;
}

/// The rows and the columns of a parameter, as a matrix with a row for each output.
using MatrixShape = std::pair<int64_t, int64_t>;

MatrixShape shape_of(const at::Tensor& parameter) {
  return {parameter.size(0), parameter.numel() / parameter.size(0)};
}

/// Returns how many matrices of each shape go through the iteration at once. That follows from the
/// model alone, so a matrix meets the same kernels whichever rank owns it.
std::map<MatrixShape, int64_t> stack_heights(const Model& model, const OptimizerOptions& options) {
  constexpr int64_t kMostElements = int64_t{1} << 25;
  std::map<std::pair<MatrixShape, int64_t>, int64_t> counts;
  std::map<MatrixShape, int64_t> heights;
  for (const Parameter& row : model.table()) {
    if (!row.is_trained() || !suits_muon(row.tensor)) continue;
    const MatrixShape shape = shape_of(row.tensor);
    // Layers with different rates are updated apart.
    const int64_t count = ++counts[{shape, options.layer_decay == 1 ? 0 : row.layers_to_head}];
    const int64_t most = row.tensor.is_cpu() ? 1 : kMostElements / row.tensor.numel();
    heights[shape] = std::max({heights[shape], std::min(count, most), int64_t{1}});
  }
  return heights;
}

class Muon final : public Optimizer {
 public:
  Muon(const Model& model, const OptimizerOptions& settings)
      : Optimizer(model, settings,
                  [](const at::Tensor& parameter) {
                    return suits_muon(parameter)
                               ? std::vector<Slot>{{.name = "momentum_buffer"}}
                               : std::vector<Slot>{{.name = "exp_avg"}, {.name = "exp_avg_sq"}};
                  }),
        heights_(stack_heights(model, settings)) {
    int64_t largest = 0;
    int64_t square = 0;
    for (const auto& [shape, height] : heights_) {
      const int64_t shorter = std::min(shape.first, shape.second);
      largest = std::max(largest, height * shape.first * shape.second);
      square = std::max(square, height * shorter * shorter);
    }
    // The iteration is in bf16. Few CPUs multiply in that quickly, so there only the results are
    // rounded to it.
    const at::Device device = model.parameters().front().tensor.device();
    const auto kind = at::TensorOptions(device).dtype(device.is_cpu() ? at::kFloat : at::kBFloat16);
    matrices_ = at::zeros({2, largest}, kind);
    squares_ = at::zeros({2, square}, kind);
    if (device.is_cpu()) rounded_ = at::zeros({largest}, at::kBFloat16);
  }

 protected:
  void update(const ParameterGroup& group, double lr) override {
    if (group.slots.size() > 1) {
      update_by_adamw(group, lr);
      return;
    }
    at::_foreach_lerp_(group.slots[0], group.gradients, 1 - options().momentum);
    at::_foreach_mul_(group.parameters, 1 - lr * group.weight_decay);
    std::map<MatrixShape, Stack> stacks;
    for (size_t i = 0; i < group.parameters.size(); ++i) {
      const MatrixShape shape = shape_of(group.parameters[i]);
      Stack& stack = stacks[shape];
      // The outputs are outermost in memory, and the order of the columns makes no difference.
      stack.parameters.push_back(flat_view(group.parameters[i]));
      stack.momenta.push_back(flat_view(group.slots[0][i]));
      stack.steps.push_back(flat_view(group.gradients[i]));
      if (std::ssize(stack.steps) == heights_.at(shape)) {
        step_along(shape, std::exchange(stack, {}), lr);
      }
    }
    for (const auto& [shape, stack] : stacks) {
      if (!stack.steps.empty()) step_along(shape, stack, lr);
    }
  }

 private:
  struct Stack {
    std::vector<at::Tensor> parameters;
    std::vector<at::Tensor> momenta;
    std::vector<at::Tensor> steps;
  };

  void step_along(const MatrixShape& shape, const Stack& stack, double lr) const {
    const auto flat_matrices = [&stack](const at::Tensor& stacked) {
      return stacked.flatten(1).narrow(0, 0, std::ssize(stack.steps)).unbind();
    };
    const at::Tensor stacked = stack_in(matrices_[0], heights_.at(shape), shape);
    at::_foreach_copy_(flat_matrices(stacked), stack.momenta);
    at::_foreach_copy_(stack.steps, flat_matrices(orthogonalise(stacked)));
    // This gives the step about the size of AdamW's.
    const double scale = 0.2 * std::sqrt(static_cast<double>(std::max(shape.first, shape.second)));
    at::_foreach_add_(stack.parameters, stack.steps, -lr * scale);
  }

  static at::Tensor stack_in(const at::Tensor& room, int64_t height, const MatrixShape& shape) {
    return room.narrow(0, 0, height * shape.first * shape.second)
        .view({height, shape.first, shape.second});
  }

  at::Tensor round(const at::Tensor& matrix) const {
    if (!rounded_.defined()) return matrix;
    return matrix.copy_(rounded_.narrow(0, 0, matrix.numel()).view_as(matrix).copy_(matrix));
  }

  /// Five steps of Newton-Schulz, each with its own polynomial. It overwrites the stack, and the
  /// result lasts until the next call.
  at::Tensor orthogonalise(at::Tensor x) const {
    constexpr std::array<std::array<double, 3>, 5> kPolynomials{{{4.0848, -6.8946, 2.9270},
                                                                 {3.9505, -6.3029, 2.6377},
                                                                 {3.7418, -5.5913, 2.3037},
                                                                 {2.8769, -3.1427, 1.2046},
                                                                 {2.8366, -3.0525, 1.2012}}};
    const bool is_wide = x.size(1) <= x.size(2);
    const int64_t shorter = std::min(x.size(1), x.size(2));
    at::Tensor next = stack_in(matrices_[1], x.size(0), {x.size(1), x.size(2)});
    at::Tensor gram = stack_in(squares_[0], x.size(0), {shorter, shorter});
    at::Tensor factor = stack_in(squares_[1], x.size(0), {shorter, shorter});
    const at::Tensor norms = at::linalg_vector_norm(round(x), 2, {1, 2}, /*keepdim=*/true);
    round(x.div_(round(norms).clamp_min_(options().eps)));
    for (const auto& [a, b, c] : kPolynomials) {
      round(is_wide ? at::bmm_out(gram, x, x.mT()) : at::bmm_out(gram, x.mT(), x));
      round(at::baddbmm_out(factor, gram, gram, gram, b, c));
      round(is_wide ? at::baddbmm_out(next, x, factor, x, a)
                    : at::baddbmm_out(next, x, x, factor, a));
      std::swap(x, next);
    }
    return x;
  }

  std::map<MatrixShape, int64_t> heights_;
  at::Tensor matrices_;
  at::Tensor squares_;
  at::Tensor rounded_;
};

}  // namespace

std::unique_ptr<Optimizer> make_muon(const Model& model, const OptimizerOptions& options) {
  return std::make_unique<Muon>(model, options);
}

}  // namespace cairn
