#include "cairn/commands/doctor/kernel_check.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

#include "cairn/core/hash.h"
#include "cairn/core/stopwatch.h"
#include "cairn/data/transforms/mixup.h"
#include "cairn/device/autocast.h"
#include "cairn/kernels/gpu/layers.h"
#include "cairn/kernels/tokens.h"
#include "cairn/models/buffer_journal.h"
#include "cairn/optim/optimizers.h"
#include "cairn/optim/updater.h"
#include "cairn/tasks/model_input.h"

namespace cairn {
namespace {

using kernels::Activation;
using TensorList = std::vector<at::Tensor>;

/// Who does a piece of work. The reference is ATen on the same values, in fp64 for the layers,
/// whose long sums cuDNN may add in any way, and in fp32 for the rest.
enum class Contender : uint8_t { kCairn, kAten, kReference };

/// Sets the work up for a contender, and returns a function that does it once.
using Trial = std::function<std::function<TensorList()>(Contender)>;

double relative_error(const at::Tensor& ours, const at::Tensor& theirs, double allowed) {
  const at::Tensor wanted = theirs.to(at::kFloat);
  const auto gap = ours.to(at::kFloat).sub(wanted).abs().max().item<double>();
  if (!std::isfinite(gap)) return INFINITY;
  return gap == 0 ? 0 : gap / wanted.abs().max().item<double>() / allowed;
}

/// `fp32_error` is what a result in fp32 may be off by, as a share of its largest element.
KernelCheck compare(std::string name, int64_t bytes, int timed_runs, double fp32_error,
                    const Trial& trial) {
  const auto run = [&](Contender who, double& seconds) {
    kernels::set_gpu_enabled(who == Contender::kCairn);
    const std::function<TensorList()> work = trial(who);
    TensorList results = work();
    for (at::Tensor& result : results) result = result.detach().clone();
    if (timed_runs > 0 && who != Contender::kReference) {
      const auto wait_for = [](const TensorList& queued) { flat_view(queued.back())[0].item(); };
      wait_for(results);
      const Stopwatch watch;
      for (int i = 1; i < timed_runs; ++i) work();
      wait_for(work());
      seconds = watch.seconds() / timed_runs;
    }
    kernels::set_gpu_enabled(false);
    return results;
  };
  KernelCheck check{.name = std::move(name), .checksum = {}, .bytes = bytes};
  const TensorList ours = run(Contender::kCairn, check.seconds);
  const TensorList theirs = run(Contender::kReference, check.aten_seconds);
  if (timed_runs > 0) run(Contender::kAten, check.aten_seconds);
  Hasher hasher;
  for (size_t i = 0; i < ours.size(); ++i) {
    // A 16-bit result may have been rounded twice.
    double allowed = ours[i].scalar_type() == at::kBFloat16 ? 1.0 / 128 : fp32_error;
    if (ours[i].scalar_type() == at::kHalf) allowed = 1.0 / 1024;
    check.error = std::max(check.error, relative_error(ours[i], theirs.at(i), allowed));
    if (timed_runs > 0) continue;
    for_each_host_chunk(ours[i], [&hasher](std::string_view chunk) { hasher.add(chunk); });
  }
  check.checksum = hasher.hex();
  return check;
}

/// Seeded values on the device, in channels-last if they have four dimensions.
at::Tensor normal_values(at::IntArrayRef shape, uint64_t seed, at::Device device,
                         at::ScalarType type = at::kFloat) {
  const at::Tensor values = at::randn(shape, at::detail::createCPUGenerator(seed)).to(type);
  return (values.dim() == 4 ? kernels::gpu::packed(values) : values).to(device);
}

/// Runs `layer` on copies of the inputs, and backward from the first results' `gradients`. The
/// results are the layer's, and then the inputs' gradients.
std::function<TensorList()> both_ways(Contender who, TensorList inputs, TensorList gradients,
                                      const std::function<TensorList(const TensorList&)>& layer) {
  if (who == Contender::kReference) {
    for (at::Tensor& input : inputs) input = input.to(at::kDouble);
    for (at::Tensor& gradient : gradients) gradient = gradient.to(at::kDouble);
  }
  return [=] {
    TensorList leaves;
    for (const at::Tensor& input : inputs) leaves.push_back(input.detach().requires_grad_());
    TensorList results = layer(leaves);
    torch::autograd::backward({results.begin(), results.begin() + std::ssize(gradients)},
                              gradients);
    for (const at::Tensor& leaf : leaves) results.push_back(leaf.grad());
    return results;
  };
}

class LayerChecker {
 public:
  LayerChecker(at::Device device, at::ScalarType type, at::IntArrayRef shape, int timed_runs)
      : timed_runs_(timed_runs),
        // Channels differ in their means, and some means are large beside the deviation.
        input_(normal_values(shape, 1, device)
                   .add_(normal_values({1, shape[1], 1, 1}, 2, device), 4)
                   .to(type)),
        residual_(normal_values(shape, 3, device, type)),
        gradient_(normal_values(shape, 4, device, type)),
        weight_(normal_values({shape[1]}, 5, device).add_(1)),
        bias_(normal_values({shape[1]}, 6, device)) {
    TORCH_CHECK(kernels::gpu::takes(input_), "the kernels do not take features of shape ", shape);
  }

  KernelCheck training_norm(const char* name, Activation activation, bool adds) const {
    TensorList inputs{input_, weight_, bias_};
    if (adds) inputs.push_back(residual_);
    const auto layer = [](Activation then, auto norm) {
      return [=](const TensorList& in) -> TensorList {
        const kernels::NormState state = state_of(in[1], in[2]);
        return {norm(in[0], state, true, then, in.size() > 3 ? in[3] : at::Tensor()),
                state.running_mean, state.running_var, state.batches};
      };
    };
    // Rounding can put a value on either side of a kink, so those near one get no gradient.
    TensorList exact = inputs;
    for (at::Tensor& input : exact) input = input.to(at::kDouble);
    const at::Tensor sizes = layer(Activation::kNone, kernels::batch_norm)(exact).front().abs();
    const at::Tensor gradient = gradient_.mul(sizes.minimum(sizes.sub(3).abs()).gt(1e-3));
    int passes = adds ? 9 : 8;
    if (adds && activation != Activation::kNone) passes += activation == Activation::kRelu ? 2 : 3;
    return check(name, passes, [&](Contender who) {
      return both_ways(who, inputs, {gradient}, layer(activation, norm_of(who)));
    });
  }

  KernelCheck inference_norm() const {
    return check("BatchNorm, residual, hard-swish; inference", 3, [&](Contender who) {
      const bool is_exact = who == Contender::kReference;
      const at::ScalarType type = is_exact ? at::kDouble : input_.scalar_type();
      const at::ScalarType of_state = is_exact ? at::kDouble : at::kFloat;
      const kernels::NormState state = state_of(weight_.to(of_state), bias_.to(of_state));
      state.running_mean.sub_(bias_);
      state.running_var.add_(weight_.abs());
      return [=, input = input_.to(type), residual = residual_.to(type)]() -> TensorList {
        return {norm_of(who)(input, state, false, Activation::kHardSwish, residual)};
      };
    });
  }

  KernelCheck channel_scale() const {
    const at::Tensor gate = normal_values({input_.size(0), input_.size(1), 1, 1}, 7,
                                          input_.device(), input_.scalar_type());
    return check("squeeze-and-excite's scaling", 5, [&](Contender who) {
      return both_ways(who, {input_, gate}, {gradient_}, [who](const TensorList& in) -> TensorList {
        return {who == Contender::kCairn ? kernels::gpu::scale_channels(in[0], in[1])
                                         : in[0].mul(in[1])};
      });
    });
  }

 private:
  static decltype(&kernels::batch_norm) norm_of(Contender who) {
    return who == Contender::kCairn ? kernels::gpu::batch_norm : kernels::batch_norm;
  }

  static kernels::NormState state_of(const at::Tensor& weight, const at::Tensor& bias) {
    return {.weight = weight,
            .bias = bias,
            .running_mean = at::ones(weight.sizes(), weight.options()),
            .running_var = at::ones(weight.sizes(), weight.options()),
            .momentum = kBatchNormMomentum,
            .eps = 1e-5,
            .batches = at::zeros({}, weight.options().dtype(at::kLong))};
  }

  KernelCheck check(const char* name, int64_t passes, const Trial& trial) const {
    return compare(name, passes * static_cast<int64_t>(input_.nbytes()), timed_runs_, 1e-4, trial);
  }

  int timed_runs_;
  at::Tensor input_;
  at::Tensor residual_;
  at::Tensor gradient_;
  at::Tensor weight_;
  at::Tensor bias_;
};

Config smallnet_config(int64_t width) {
  Config config;
  config.model.name = "smallnet";
  config.model.width = width;
  config.optimizer.weight_decay = 0.1;
  config.optimizer.backbone_lr_scale = 0.5;
  config.ema.decay = 0.7;
  return config;
}

/// A model with all that an update touches, and random gradients.
struct UpdatedModel {
  UpdatedModel(const Config& config, at::Device device)
      : model(config, kClasses, device),
        gradients(model.table()),
        optimizer(make_optimizer(model, config)),
        ema(model, config.ema),
        updater(make_updater(model, gradients, *optimizer, &ema)) {}

  /// LibTorch's update overwrites the gradients, so each step draws them anew.
  void draw(uint64_t seed) const {
    for (const auto& [name, tensor] : model.tensors()) {
      const at::Tensor target = tensor.requires_grad() ? tensor.grad() : tensor;
      target.copy_(normal_values(tensor.sizes(), ++seed, tensor.device()).mul_(4));
    }
  }

  at::Tensor step() const {
    at::Tensor norm = updater->gradient_norm();
    updater->prepare(/*lr=*/0.1, /*gradient_factor=*/0.25);
    updater->apply();
    updater->finish();
    return norm;
  }

  static constexpr int64_t kClasses = 7;
  Model model;
  GradientBuckets gradients;
  std::unique_ptr<Optimizer> optimizer;
  Ema ema;
  std::unique_ptr<Updater> updater;
};

KernelCheck check_update(at::Device device, Config config, const char* optimizer, int timed_runs) {
  config.optimizer.name = optimizer;
  resolve_optimizer_settings(config);
  int64_t bytes = 0;
  KernelCheck check =
      compare(cat("update with ", optimizer, " and an EMA"), 0, timed_runs, 1e-5, [&](Contender) {
        const auto parts = std::make_shared<UpdatedModel>(config, device);
        // The first update copies into the average, and has no momentum yet.
        parts->draw(1000);
        parts->step();
        parts->draw(2000);
        TensorList results = without_names(parts->optimizer->tensors());
        for (const NamedTensors& more : {parts->model.tensors(), parts->ema.tensors()}) {
          for (const NamedTensor& named : more) results.push_back(named.tensor);
        }
        // All of that is read and written. The gradients are read for the norm and for the update.
        bytes = 2 * (total_bytes(results) + 4 * parts->model.parameter_count());
        results.emplace_back();
        return [parts, results]() mutable {
          results.back() = parts->step();
          return results;
        };
      });
  check.bytes = bytes;
  return check;
}

KernelCheck check_casts(at::Device device, const Config& config, const char* precision,
                        int timed_runs) {
  const TensorList weights = without_names(Model(config, 1, device).parameters());
  const at::ScalarType type = std::string_view(precision) == "fp16" ? at::kHalf : at::kBFloat16;
  return compare(cat("casts of weights to ", precision), total_bytes(weights) * 3 / 2, timed_runs,
                 0, [&](Contender who) {
                   return [&, who, casts = kernels::WeightCasts(weights)] {
                     const c10::AutoGradMode no_graph(false);
                     const AutocastScope autocast(device.type(), precision);
                     const kernels::WeightCasts::Scope scope(casts);
                     TensorList results;
                     for (const at::Tensor& weight : weights) {
                       results.push_back(who == Contender::kCairn ? kernels::lowered(weight)
                                                                  : weight.to(type));
                     }
                     return results;
                   };
                 });
}

}  // namespace

std::vector<KernelCheck> check_layer_kernels(at::Device device, at::ScalarType type,
                                             at::IntArrayRef shape, int timed_runs) {
  using enum Activation;
  const LayerChecker layers(device, type, shape, timed_runs);
  return {layers.training_norm("BatchNorm", kNone, false),
          layers.training_norm("BatchNorm, ReLU", kRelu, false),
          layers.training_norm("BatchNorm, hard-swish", kHardSwish, false),
          layers.training_norm("BatchNorm, SiLU", kSilu, false),
          layers.training_norm("BatchNorm, residual", kNone, true),
          layers.training_norm("BatchNorm, residual, ReLU", kRelu, true),
          layers.training_norm("BatchNorm, residual, hard-swish", kHardSwish, true),
          layers.training_norm("BatchNorm, residual, SiLU", kSilu, true),
          layers.inference_norm(),
          layers.channel_scale()};
}

std::vector<KernelCheck> check_token_kernels(at::Device device, at::ScalarType type, int64_t tokens,
                                             int64_t width, int timed_runs) {
  const auto draw = [&](uint64_t seed, at::ScalarType of) {
    return normal_values({tokens, width}, seed, device, of);
  };
  const at::Tensor stream = draw(1, at::kFloat).add_(normal_values({tokens, 1}, 2, device), 4);
  const at::Tensor branch = draw(3, type);
  const at::Tensor weight = normal_values({width}, 4, device).add_(1);
  const at::Tensor bias = normal_values({width}, 5, device);
  const TensorList gradients{draw(6, type), draw(7, at::kFloat)};
  const auto wide = static_cast<int64_t>(stream.nbytes());
  const auto narrow = static_cast<int64_t>(branch.nbytes());
  const auto norm = [device, type](const TensorList& in) -> TensorList {
    const char* const half = type == at::kHalf ? "fp16" : "bf16";
    const AutocastScope autocast(device.type(), type == at::kFloat ? "fp32" : half);
    const kernels::Normalised both = kernels::add_and_normalise(
        in[0], in.size() > 3 ? in[3] : at::Tensor(),
        {.weight = in[1], .bias = in[2], .eps = 1e-6, .feeds_linear = true});
    return {in[0].scalar_type() == at::kDouble ? both.output : both.output.to(type), both.sum};
  };
  const auto check_norm = [&](const char* name, int64_t bytes, const TensorList& inputs) {
    return compare(name, bytes, timed_runs, 1e-4,
                   [&](Contender who) { return both_ways(who, inputs, gradients, norm); });
  };
  const auto gelu = [&](Contender who) {
    return both_ways(
        who, {branch, bias}, {gradients[0]}, [who](const TensorList& in) -> TensorList {
          return {who == Contender::kCairn ? kernels::gpu::biased_gelu(in[0], in[1])
                                           : at::gelu(in[0].add(in[1].to(in[0].scalar_type())))};
        });
  };
  return {check_norm("LayerNorm, cast", 5 * wide + 3 * narrow, {stream, weight, bias}),
          check_norm("residual, LayerNorm, cast", 6 * wide + 5 * narrow,
                     {stream, weight, bias, branch}),
          compare("bias, GELU", 5 * narrow, timed_runs, 1e-4, gelu)};
}

std::vector<KernelCheck> check_input_kernel(at::Device device, at::ScalarType type, int64_t count,
                                            int64_t side, int timed_runs) {
  DataConfig data = Config().data;
  data.image_size = side;
  const ModelInput input(data, device);
  const at::Tensor images =
      at::randint(256, {count, side, side, 3}, at::detail::createCPUGenerator(1), at::kByte)
          .to(device);
  const auto check = [&](const char* name, const std::optional<Mix>& mix) {
    const at::Tensor numbers = mix ? at::tensor(mix->numbers()).to(device) : at::Tensor();
    const auto bytes_each = static_cast<int64_t>(c10::elementSize(type)) + (mix ? 2 : 1);
    return compare(name, images.numel() * bytes_each, timed_runs, 1e-6, [&](Contender who) {
      return [&, who]() -> TensorList {
        return {input(images, type, numbers).to(who == Contender::kReference ? at::kFloat : type)};
      };
    });
  };
  const auto third = static_cast<int>(side / 3);
  // A blend of a quarter is exact in fp32, so both round the same halves.
  return {check("bytes to input", std::nullopt), check("bytes to input, Mixup", Mix{.blend = 0.25}),
          check("bytes to input, CutMix",
                Mix{.top = 1, .bottom = 2 * third, .left = third, .right = 2 * third + 1})};
}

std::vector<KernelCheck> check_weight_kernels(at::Device device, int64_t width, int timed_runs) {
  const Config config = smallnet_config(width);
  std::vector<KernelCheck> checks;
  for (const char* optimizer : {"sgd", "momentum", "adamw", "rmsproptf"}) {
    checks.push_back(check_update(device, config, optimizer, timed_runs));
  }
  for (const char* precision : {"bf16", "fp16"}) {
    checks.push_back(check_casts(device, config, precision, timed_runs));
  }
  return checks;
}

}  // namespace cairn
