#include "cairn/dist/gradient_sync.h"

#include <ATen/ops/ones.h>
#include <torch/csrc/autograd/variable.h>

#include <torch/csrc/autograd/custom_function.h>

#include "cairn/kernels/gradient_sink.h"
#include "support/testing.h"

namespace cairn {
namespace {

/// A product whose second factor gets its gradient as those of Cairn's kernels do.
struct InPlaceProduct : torch::autograd::Function<InPlaceProduct> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& weight) {
    context->save_for_backward({input, weight});
    return input.mul(weight);
  }
  static std::vector<at::Tensor> backward(torch::autograd::AutogradContext* context,
                                          const std::vector<at::Tensor>& gradients) {
    const auto saved = context->get_saved_variables();
    const kernels::GradientSink sink(saved[1]);
    sink.tensor().add_(gradients[0].mul(saved[0]));
    return {gradients[0].mul(saved[1]), sink.for_autograd()};
  }
};

/// The loss is w0 * w1 * w2, each weight in a bucket of its own. `events` has "sum N" when the sum
/// of wN's bucket starts, and "early" when backward reaches the product's first factor.
struct SyncFixture {
  static ParameterTable make_weights() {
    ParameterTable weights;
    for (int i = 0; i < 3; ++i) {
      weights.push_back({.name = cat(i), .tensor = at::ones({1}).mul(i + 2).requires_grad_()});
    }
    place_in_buckets(weights, 1);
    return weights;
  }

  void backward(bool fail_early = false) {
    const at::Tensor first = weights[0].tensor.mul(1);
    first.register_hook([this, fail_early](const at::Tensor& /*gradient*/) {
      if (fail_early) fail("out of memory");
      events.emplace_back("early");
    });
    first.mul(weights[1].tensor).mul(weights[2].tensor).backward();
  }

  Completion all_reduce_async(const at::Tensor& bucket) {
    for (const Parameter& weight : weights) {
      if (weight.tensor.grad().is_alias_of(bucket)) events.push_back("sum " + weight.name);
    }
    return [bucket] { bucket.mul_(10); };  // Nine more ranks like this one.
  }

  float gradient(size_t index) const { return weights[index].tensor.grad().item<float>(); }

  ParameterTable weights = make_weights();
  GradientBuckets buckets{weights};
  std::vector<std::string> events;
  std::unique_ptr<GradientSync> sync = attach_bucketed_sync(
      buckets, [this](const at::Tensor& bucket) { return all_reduce_async(bucket); });
};

}  // namespace

TEST_CASE_METHOD(SyncFixture, "sums start during the last backward, and once a step") {
  for (int step = 0; step < 2; ++step) {
    events.clear();
    sync->begin_step(/*rounds=*/1);
    backward();
    sync->before_backward(/*is_last=*/true);
    backward();
    sync->finish_step(/*failed=*/false);
    REQUIRE(join(events, ",") == "early,sum 2,sum 1,early,sum 0");
    REQUIRE(gradient(0) == 10 * 2 * (3 * 4));
    REQUIRE(gradient(2) == 10 * 2 * (2 * 3));
  }
}

TEST_CASE_METHOD(SyncFixture, "a gradient that a kernel adds in place starts its sum as early") {
  sync->begin_step(/*rounds=*/1);
  sync->before_backward(/*is_last=*/true);
  const at::Tensor first = weights[0].tensor.mul(1);
  first.register_hook([this](const at::Tensor& /*gradient*/) { events.emplace_back("early"); });
  InPlaceProduct::apply(first.mul(weights[1].tensor), weights[2].tensor).backward();
  sync->finish_step(/*failed=*/false);
  REQUIRE(join(events, ",") == "sum 2,sum 1,early,sum 0");
  REQUIRE(gradient(2) == 10 * (2 * 3));
}

TEST_CASE_METHOD(SyncFixture, "an idle rank sends zeros for every bucket") {
  backward();
  events.clear();
  sync->begin_step(/*rounds=*/1);
  sync->finish_step(/*failed=*/false);
  REQUIRE(join(events, ",") == "sum 2,sum 1,sum 0");
  REQUIRE(buckets.norm().item<float>() == 0);
}

TEST_CASE_METHOD(SyncFixture,
                 "a rank that fails in backward sends zeros for the remaining buckets") {
  sync->begin_step(/*rounds=*/1);
  backward();
  sync->before_backward(/*is_last=*/true);
  REQUIRE_THROWS(backward(/*fail_early=*/true));
  sync->finish_step(/*failed=*/true);
  REQUIRE(join(events, ",") == "early,sum 2,sum 1,sum 0");
  REQUIRE(gradient(0) == 0);
}

}  // namespace cairn
