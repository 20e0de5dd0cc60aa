#include "cairn/models/recompute.h"

#include <ATen/ops/dropout.h>
#include <ATen/ops/rand.h>

#include "cairn/device/autocast.h"
#include "cairn/device/device.h"
#include "support/testing.h"

namespace cairn {

TEST_CASE("a recomputed block has the same dropout masks, precision and gradients") {
  const auto run = [](bool recomputes) {
    seed_cpu_random(5);
    const at::Tensor weight = at::rand({16, 16}).requires_grad_();
    const at::Tensor other = at::rand({16, 16}).requires_grad_();
    at::Tensor x = at::rand({4, 16});  // Images need no gradient, but the first block's weights do.
    {
      const AutocastScope autocast(at::kCPU, "bf16");
      for (const at::Tensor& matrix : {weight, other}) {
        const BlockFunction block = [matrix](const at::Tensor& input) {
          return at::dropout(input.mm(matrix), 0.5, /*train=*/true);
        };
        x = recomputes ? run_and_recompute(block, x) : block(x);
      }
    }
    x.sum().backward();
    return std::vector{x, weight.grad(), other.grad(), at::rand({8})};
  };
  const auto plain = run(false);
  const auto recomputed = run(true);
  for (size_t i = 0; i < plain.size(); ++i) REQUIRE(recomputed[i].equal(plain[i]));
}

}  // namespace cairn
