#include "cairn/models/recompute.h"

#include <ATen/Context.h>
#include <torch/csrc/autograd/custom_function.h>

#include "cairn/device/autocast.h"

namespace cairn {
namespace {

/// A block, and what it needs to run a second time as it did the first.
struct Replay : torch::CustomClassHolder {
  Replay(BlockFunction function, at::Device device)
      : block(std::move(function)),
        generator(at::globalContext().defaultGenerator(device)),
        random_state(generator.get_state()),
        precision(current_precision(device.type())) {}

  BlockFunction block;
  at::Generator generator;
  at::Tensor random_state;
  std::string precision;
};

struct Recompute : torch::autograd::Function<Recompute> {
  /// `anchor` requires a gradient, so that backward comes here even if `input` does not.
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& /*anchor*/,
                            const c10::intrusive_ptr<Replay>& replay) {
    context->save_for_backward({input});
    context->saved_data["replay"] = c10::IValue::make_capsule(replay);
    // The graph is built and dropped. Without one, ATen may choose kernels that round differently.
    const c10::AutoGradMode with_graph(true);
    const at::Tensor attached = replay->block(input.detach().requires_grad_(input.requires_grad()));
    at::Tensor output = attached.detach();
    if (!attached.requires_grad()) context->mark_non_differentiable({output});  // It is frozen.
    return output;
  }

  // NOLINTNEXTLINE(performance-unnecessary-value-param): autograd's signature
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 torch::autograd::variable_list gradients) {
    const auto replay =
        c10::static_intrusive_pointer_cast<Replay>(context->saved_data["replay"].toCapsule());
    const at::Tensor saved = context->get_saved_variables().front();
    const at::Tensor input = saved.detach().requires_grad_(saved.requires_grad());
    const at::Tensor later_state = replay->generator.get_state();
    replay->generator.set_state(replay->random_state);
    at::Tensor output;
    {
      const c10::AutoGradMode with_graph(true);
      const AutocastScope autocast(input.device().type(), replay->precision);
      output = replay->block(input);
    }
    replay->generator.set_state(later_state);
    output.backward(gradients.front());
    return {input.grad(), {}, {}};
  }
};

}  // namespace

at::Tensor run_and_recompute(BlockFunction block, const at::Tensor& input) {
  return Recompute::apply(input, at::empty({0}).requires_grad_(),
                          c10::make_intrusive<Replay>(std::move(block), input.device()));
}

}  // namespace cairn
