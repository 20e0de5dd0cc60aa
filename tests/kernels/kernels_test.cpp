#include "cairn/kernels/kernels.h"

#include <ATen/Parallel.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>

#include "cairn/device/autocast.h"
#include "cairn/device/device.h"
#include "cairn/kernels/conv_backward.h"
#include "cairn/kernels/support.h"
#include "cairn/kernels/tokens.h"
#include "support/testing.h"

namespace cairn {
namespace {

using kernels::Activation;
using Tensors = std::vector<at::Tensor>;

at::Tensor features(at::IntArrayRef sizes, at::ScalarType type) {
  const at::Tensor values = at::randn(sizes).mul(2).add(0.5).to(type);
  return sizes.size() == 4 ? values.contiguous(at::MemoryFormat::ChannelsLast) : values;
}

double relative_error(const at::Tensor& ours, const at::Tensor& theirs) {
  return ours.sub(theirs).abs().max().div(theirs.abs().max()).item<double>();
}

/// `layer` returns its output, and then any statistics. Compares those and all gradients with
/// ATen's. In bf16, ATen gets the same values in fp32, since it rounds more often than the kernels
/// do.
void require_as_aten(const Tensors& inputs, const std::function<Tensors(const Tensors&)>& layer,
                     double forward_error = 0) {
  const bool is_half = inputs.front().scalar_type() == at::kBFloat16;
  const auto run = [&](bool own) {
    kernels::set_enabled(own);
    Tensors leaves;
    for (const at::Tensor& input : inputs) {
      leaves.push_back(input.to(own ? input.scalar_type() : at::kFloat).detach().requires_grad_());
    }
    Tensors results;
    {
      const AutocastScope autocast(at::kCPU, own && is_half ? "bf16" : "fp32");
      results = layer(leaves);
    }
    REQUIRE((results.front().grad_fn()->name().find("cairn") != std::string::npos) == own);
    seed_cpu_random(7);
    const at::Tensor gradient =
        features(results.front().sizes(), at::kBFloat16).to(results.front().scalar_type());
    return std::pair(results, torch::autograd::grad({results.front()}, leaves, {gradient}));
  };
  const auto [their_results, their_gradients] = run(false);
  const auto [results, gradients] = run(true);
  REQUIRE(relative_error(results.front(), their_results.front()) <=
          (is_half ? 0.01 : forward_error));
  for (size_t i = 1; i < results.size(); ++i) {
    REQUIRE(relative_error(results[i], their_results[i]) <= 1e-6);
  }
  const Tensors again = run(true).second;
  for (size_t i = 0; i < gradients.size(); ++i) {
    INFO("gradient " << i);
    REQUIRE(relative_error(gradients[i], their_gradients[i]) <= (is_half ? 0.01 : 2e-5));
    REQUIRE(gradients[i].equal(again[i]));
  }
}

void for_each_setting(const std::function<void(at::ScalarType)>& check) {
  const int threads = at::get_num_threads();
  for (const int count : {1, 3}) {
    at::set_num_threads(count);
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
      INFO(count << " threads, " << type);
      seed_cpu_random(1);
      check(type);
    }
  }
  at::set_num_threads(threads);
}

void require_norm_as_aten(at::IntArrayRef sizes, at::ScalarType type, Activation activation,
                          bool adds) {
  INFO(sizes << ", activation " << static_cast<int>(activation) << ", residual " << adds);
  Tensors inputs{features(sizes, type), at::rand({sizes[1]}).add(1), at::randn({sizes[1]})};
  if (adds) inputs.push_back(features(sizes, type));
  require_as_aten(
      inputs,
      [&](const Tensors& in) -> Tensors {
        const at::Tensor running = in[1].detach();
        const kernels::NormState state{.weight = in[1],
                                       .bias = in[2],
                                       .running_mean = running.clone(),
                                       .running_var = running.clone(),
                                       .momentum = 0.1,
                                       .eps = 1e-5};
        return {kernels::batch_norm(in[0], state, true, activation, adds ? in[3] : at::Tensor()),
                state.running_mean, state.running_var};
      },
      activation == Activation::kSilu ? 2e-7 : 0);
}

}  // namespace

TEST_CASE("fused BatchNorm has ATen's bits forward, and its gradients") {
  using enum Activation;
  for_each_setting([](at::ScalarType type) {
    for (const auto& sizes : {std::vector<int64_t>{2, 8, 1, 3}, {3, 72, 5, 7}, {5, 16, 31, 17}}) {
      for (const Activation activation : {kNone, kRelu, kHardSwish}) {
        require_norm_as_aten(sizes, type, activation, false);
        if (activation != kHardSwish) require_norm_as_aten(sizes, type, activation, true);
      }
      require_norm_as_aten(sizes, type, kSilu, false);
    }
  });
  require_norm_as_aten({2, 2048, 23, 23}, at::kFloat, kRelu, true);  // Too large for the cache.
}

TEST_CASE("the convolutions' backward passes give ATen's gradients") {
  for_each_setting([](at::ScalarType type) {
    for (const int64_t kernel : {3, 5}) {
      for (const int64_t stride : {1, 2}) {
        const auto check = [&](at::IntArrayRef sizes, int64_t out, int64_t groups) {
          INFO(sizes << ", kernel " << kernel << ", stride " << stride << ", groups " << groups);
          const at::Tensor weight =
              features({out, sizes[1] / groups, kernel, kernel}, type).to(at::kFloat);
          require_as_aten({features(sizes, type), weight}, [&](const Tensors& in) -> Tensors {
            return {kernels::convolve(in[0], in[1], stride, groups)};
          });
        };
        for (const int64_t channels : {8, 40, 88, 104}) {
          check({4, channels, 9, 6}, channels, channels);
        }
        check({1, 16, 1, 2}, 16, 16);
        if (type != at::kFloat) continue;
        for (const int64_t side : {1, 2}) check({3, 16, side, side}, 24, 1);
      }
    }
  });
}

TEST_CASE(
    "gradients by tap and by tile are ATen's, past every size at which the products are cut") {
  const auto check = [](at::IntArrayRef sizes, int64_t out, int64_t kernel, int64_t stride) {
    INFO(sizes << " to " << out << ", kernel " << kernel << ", stride " << stride);
    const at::Tensor input = features(sizes, at::kFloat).requires_grad_();
    const at::Tensor weight =
        features({out, sizes[1], kernel, kernel}, at::kFloat).requires_grad_();
    const at::Tensor output = at::conv2d(input, weight, {}, stride, kernel / 2);
    const at::Tensor gradient = features(output.sizes(), at::kFloat);
    const Tensors theirs = torch::autograd::grad({output}, {input, weight}, {gradient});
    std::vector methods{kernels::gradients_by_tap};
    if (kernel == 3 && stride == 1) methods.push_back(kernels::gradients_by_tile);
    for (const auto method : methods) {
      const auto ours = method({.input = input.detach(),
                                .weight = weight.detach(),
                                .gradient = gradient,
                                .stride = stride});
      REQUIRE(relative_error(ours.first, theirs[0]) < 2e-5);
      REQUIRE(relative_error(ours.second, theirs[1]) < 2e-5);
    }
  };
  for_each_setting([&](at::ScalarType type) {
    for (const int64_t stride : {1, 2}) {
      if (type != at::kFloat) continue;
      check({4, 8, 33, 29}, 16, 3, stride);
      check({5, 24, 19, 17}, 72, 1, stride);
      check({7, 136, 7, 6}, 280, 3, stride);
      check({1, 40, 5, 5}, 8, 1, stride);
    }
  });
}

TEST_CASE("a small image's weight gradient is added in place, with the bits of adding it later") {
  const at::Tensor input = features({5, 24, 2, 1}, at::kFloat);
  const at::Tensor weight = features({40, 24, 3, 3}, at::kFloat);
  kernels::ConvBackward pass{
      .input = input, .weight = weight, .gradient = features({5, 40, 2, 1}, at::kFloat)};
  const at::Tensor before = features(weight.sizes(), at::kFloat);
  const at::Tensor expected = before.add(kernels::gradients_by_tap(pass).second);
  pass.weight_sink = before.clone();
  REQUIRE(!kernels::gradients_by_tap(pass).second.defined());
  REQUIRE(pass.weight_sink.equal(expected));
}

TEST_CASE("the processor's widest products have the bits of those for AVX2") {
  const at::Tensor left = at::randn({301, 104});
  const at::Tensor right = at::randn({301, 56});
  const at::Tensor places = at::arange(301);
  const auto product = [&](const avx2::Products& products) {
    const at::Tensor left_starts = places.mul(104);
    const at::Tensor starts = places.mul(56);
    at::Tensor result = at::zeros({104, 56});
    const auto rows_of = []<class T>(T* base, const at::Tensor& matrix, const at::Tensor& firsts) {
      return avx2::ScatteredRows<T>{.base = base,
                                    .starts = firsts.const_data_ptr<int64_t>(),
                                    .count = matrix.size(0),
                                    .length = matrix.size(1)};
    };
    products.multiply_transposed(rows_of(left.const_data_ptr<float>(), left, left_starts),
                                 rows_of(right.const_data_ptr<float>(), right, starts),
                                 rows_of(result.data_ptr<float>(), result, starts), /*adds=*/false,
                                 at::empty({products.scratch_size(56)}).data_ptr<float>());
    return result;
  };
  const at::Tensor narrow = product(avx2::products_for_avx2());
  REQUIRE(relative_error(narrow, left.t().mm(right)) < 1e-5);
  REQUIRE(narrow.equal(product(kernels::matrix_products())));
}

TEST_CASE("a linear layer gives ATen's results, with a bias and a GELU or without") {
  for_each_setting([](at::ScalarType type) {
    if (type != at::kFloat) return;
    // The second has more rows and inputs than are multiplied at once, and half a panel.
    for (const auto& [rows, in, out] : {std::array<int64_t, 3>{17, 8, 8}, {170, 264, 72}}) {
      const Tensors inputs{at::randn({2, rows, in}), at::randn({out, in}).div(4), at::randn({out})};
      for (const bool gelu : {false, true}) {
        require_as_aten(
            inputs,
            [=](const Tensors& x) -> Tensors { return {kernels::linear(x[0], x[1], x[2], gelu)}; },
            2e-6);
      }
      require_as_aten(
          {inputs[1]},
          [&](const Tensors& x) -> Tensors { return {kernels::linear(inputs[0], x[0], {})}; },
          2e-6);
      require_as_aten(
          {inputs[0]},
          [&](const Tensors& x) -> Tensors {
            return {kernels::linear(x[0], inputs[1], inputs[2])};
          },
          2e-6);
    }
  });
}

TEST_CASE("a residual sum with LayerNorm gives ATen's results, whichever of them is used") {
  for_each_setting([](at::ScalarType type) {
    if (type != at::kFloat) return;
    const Tensors inputs{at::randn({3, 7, 72}).add(5), at::randn({72}), at::randn({72}),
                         at::randn({3, 7, 72})};
    for (const int64_t count : {3, 4}) {
      const auto layer = [](const Tensors& x) {
        return kernels::add_and_normalise(x[0], x.size() > 3 ? x[3] : at::Tensor(),
                                          {.weight = x[1], .bias = x[2], .eps = 1e-6});
      };
      const Tensors used(inputs.begin(), inputs.begin() + count);
      require_as_aten(used, [&](const Tensors& x) -> Tensors { return {layer(x).output}; }, 2e-6);
      // The second takes the first's sum as its stream, and its output as its branch.
      require_as_aten(
          used,
          [&](const Tensors& x) -> Tensors {
            const kernels::Normalised first = layer(x);
            return {layer({first.sum, x[1], x[2], first.output}).output};
          },
          2e-6);
    }
  });
}

TEST_CASE("attention gives ATen's results for any numbers of queries and keys") {
  for_each_setting([](at::ScalarType type) {
    if (type != at::kFloat) return;
    for (const auto& [queries, keys, features] :
         {std::array<int64_t, 3>{5, 3, 8}, {197, 197, 64}, {1, 300, 24}, {230, 16, 40}}) {
      const auto heads = [size = features](int64_t tokens) {
        return at::randn({2, tokens, 3, size}).mul(2).transpose(1, 2);
      };
      for (const std::optional<double> scale : {std::optional<double>(), {0.5}}) {
        require_as_aten(
            {heads(queries), heads(keys), heads(keys)},
            [=](const Tensors& x) -> Tensors {
              return {kernels::attention(x[0], x[1], x[2], scale)};
            },
            1e-5);
      }
    }
  });
}

TEST_CASE("a value that is not finite comes through a GELU and through attention") {
  const at::Tensor tokens = at::ones({1, 1, 16, 8});
  for (const float odd : {NAN, INFINITY}) {
    tokens[0][0][3][5] = odd;
    REQUIRE(!is_finite(kernels::linear(tokens, at::ones({8, 8}), {}, /*gelu=*/true)));
    const at::Tensor plain = at::ones_like(tokens);
    REQUIRE(!is_finite(kernels::attention(plain, tokens, plain)));
  }
}

TEST_CASE("both ends of squeeze-and-excite give ATen's gradients") {
  for_each_setting([](at::ScalarType type) {
    const at::Tensor input = features({4, 24, 5, 3}, type);
    require_as_aten({input},
                    [](const Tensors& in) -> Tensors { return {kernels::global_average(in[0])}; });
    require_as_aten({input, features({4, 24, 1, 1}, type)}, [](const Tensors& in) -> Tensors {
      return {kernels::scale_channels(in[0], in[1])};
    });
  });
}

}  // namespace cairn
