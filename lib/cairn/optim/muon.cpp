// Jordan et al.'s Muon, with timm's settings: a matrix steps along its orthogonalised momentum, and
// every other parameter is left to AdamW.
#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/mm.h>

#include <array>
#include <cmath>

#include "cairn/optim/optimizers.h"

namespace cairn {
namespace {

/// The shorter and the longer side of a parameter, as a matrix with a row for each output.
std::pair<int64_t, int64_t> matrix_sides(const at::Tensor& parameter) {
  const int64_t rows = parameter.size(0);
  const int64_t columns = parameter.numel() / rows;
  return {std::min(rows, columns), std::max(rows, columns)};
}

bool suits_muon(const at::Tensor& parameter) {
  if (parameter.dim() < 2 || parameter.size(0) <= 1 || parameter.size(1) <= 1) return false;
  const auto [shorter, longer] = matrix_sides(parameter);
  return shorter >= 4 && longer <= 128 * shorter;
}

class Muon final : public Optimizer {
 public:
  Muon(const Model& model, const OptimizerOptions& settings)
      : Optimizer(model, settings, [](const at::Tensor& parameter) {
          return suits_muon(parameter)
                     ? std::vector<Slot>{{.name = "momentum_buffer"}}
                     : std::vector<Slot>{{.name = "exp_avg"}, {.name = "exp_avg_sq"}};
        }) {
    int64_t largest = 0;
    int64_t square = 0;
    for (const Parameter& parameter : model.table()) {
      if (!parameter.is_trained() || !suits_muon(parameter.tensor)) continue;
      const int64_t shorter = matrix_sides(parameter.tensor).first;
      largest = std::max(largest, parameter.tensor.numel());
      square = std::max(square, shorter * shorter);
    }
    // The iteration is in bf16. Few CPUs multiply in that quickly, so there only the results are
    // rounded to it.
    const at::Device device = model.parameters().front().tensor.device();
    const auto kind = at::TensorOptions(device).dtype(device.is_cpu() ? at::kFloat : at::kBFloat16);
    matrices_ = at::empty({2, largest}, kind);
    squares_ = at::empty({2, square}, kind);
    if (device.is_cpu()) rounded_ = at::empty({largest}, at::kBFloat16);
  }

 protected:
  void update(const ParameterGroup& group, double lr) override {
    if (group.slots.size() > 1) {
      update_by_adamw(group, lr);
      return;
    }
    for (size_t i = 0; i < group.parameters.size(); ++i) {
      const at::Tensor& parameter = group.parameters[i];
      const at::Tensor& momentum =
          group.slots[0][i].lerp_(group.gradients[i], 1 - options().momentum);
      // This gives the step about the size of AdamW's.
      const double scale = 0.2 * std::sqrt(static_cast<double>(matrix_sides(parameter).second));
      parameter.mul_(1 - lr * group.weight_decay).add_(orthogonalise(momentum), -lr * scale);
    }
  }

 private:
  at::Tensor round(const at::Tensor& matrix) const {
    if (!rounded_.defined()) return matrix;
    return matrix.copy_(rounded_.narrow(0, 0, matrix.numel()).view_as(matrix).copy_(matrix));
  }

  /// Five steps of Newton-Schulz, each with its own polynomial. The result has the argument's
  /// shape, and lasts until the next call.
  at::Tensor orthogonalise(const at::Tensor& momentum) const {
    constexpr std::array<std::array<double, 3>, 5> kPolynomials{{{4.0848, -6.8946, 2.9270},
                                                                 {3.9505, -6.3029, 2.6377},
                                                                 {3.7418, -5.5913, 2.3037},
                                                                 {2.8769, -3.1427, 1.2046},
                                                                 {2.8366, -3.0525, 1.2012}}};
    const int64_t shorter = matrix_sides(momentum).first;
    const int64_t longer = momentum.numel() / shorter;
    const auto matrix_in = [shorter](const at::Tensor& room, int64_t columns) {
      return room.narrow(0, 0, shorter * columns).view({shorter, columns});
    };
    const auto as_parameter = [&](const at::Tensor& wide) {
      return (momentum.size(0) == wide.size(0) ? wide : wide.t()).view(momentum.sizes());
    };
    at::Tensor x = matrix_in(matrices_[0], longer);
    at::Tensor next = matrix_in(matrices_[1], longer);
    at::Tensor gram = matrix_in(squares_[0], shorter);
    at::Tensor factor = matrix_in(squares_[1], shorter);
    as_parameter(x).copy_(momentum);
    round(x.div_(round(at::linalg_vector_norm(round(x))).clamp_min_(options().eps)));
    for (const auto& [a, b, c] : kPolynomials) {
      round(at::mm_out(gram, x, x.t()));
      round(at::addmm_out(factor, gram, gram, gram, b, c));
      round(at::addmm_out(next, x, factor, x, a));
      std::swap(x, next);
    }
    return as_parameter(x);
  }

  at::Tensor matrices_;
  at::Tensor squares_;
  at::Tensor rounded_;
};

}  // namespace

std::unique_ptr<Optimizer> make_muon(const Model& model, const OptimizerOptions& options) {
  return std::make_unique<Muon>(model, options);
}

}  // namespace cairn
