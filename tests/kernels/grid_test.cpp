// Runs the GPU kernels' bodies on the host, under ASan and UBSan, against ATen.
#include <c10/util/ScopeExit.h>

#include "cairn/commands/doctor/kernel_check.h"
#include "cairn/kernels/gpu/launcher.h"
#include "cairn/kernels/kernels.h"
#include "standin/host_launch.h"
#include "support/testing.h"

namespace cairn {
namespace {

struct HostLauncher final : kernels::gpu::Launcher {
  void launch(const char* /*operation*/, at::Device /*device*/,
              std::vector<grid::Kernel> kernels) const override {
    for (const grid::Kernel& kernel : kernels) standin::run_kernel_on_host(kernel, backwards);
    ++operations;
  }

  bool backwards = false;
  mutable size_t operations = 0;
};

void require_agreement_both_ways(const std::function<std::vector<KernelCheck>()>& check) {
  HostLauncher launcher;
  kernels::set_enabled(false);
  kernels::gpu::register_launcher(at::kCPU, &launcher);
  const auto forget =
      c10::make_scope_exit([] { kernels::gpu::register_launcher(at::kCPU, nullptr); });
  const std::vector<KernelCheck> forwards = check();
  REQUIRE(launcher.operations >= forwards.size());
  launcher.backwards = true;
  const std::vector<KernelCheck> backwards = check();
  for (size_t i = 0; i < forwards.size(); ++i) {
    INFO(forwards[i].name);
    REQUIRE(forwards[i].error <= 1);
    REQUIRE(forwards[i].checksum == backwards[i].checksum);
  }
}

constexpr std::array kTypes{at::kFloat, at::kBFloat16, at::kHalf};

}  // namespace

TEST_CASE("the layers' kernels agree with ATen at awkward shapes") {
  // One pack of channels; one pixel; a line that leaves threads idle; tiles of unequal width; and a
  // single image that several blocks share.
  const std::vector<std::vector<int64_t>> shapes{
      {2, 8, 3, 1}, {5, 16, 1, 1}, {3, 72, 7, 5}, {2, 264, 3, 3}, {1, 24, 31, 33}};
  for (const at::ScalarType type : kTypes) {
    for (const std::vector<int64_t>& shape : shapes) {
      INFO(type << ' ' << at::IntArrayRef(shape));
      require_agreement_both_ways([&] { return check_layer_kernels(at::kCPU, type, shape); });
    }
  }
}

TEST_CASE("the layers' kernels agree with ATen when threads take many rows and groups") {
  const std::vector<int64_t> shape{3, 128, 77, 75};
  REQUIRE(grid::Tiling(1, 3 * 77 * 75, 128, 4, grid::kFullGrid).blocks() == grid::kFullGrid);
  require_agreement_both_ways([&] { return check_layer_kernels(at::kCPU, at::kFloat, shape); });
}

TEST_CASE("the tokens' kernels agree with ATen, from one pack to several for each thread") {
  for (const at::ScalarType type : kTypes) {
    for (const auto& shape : {std::pair(1, 8), {13, 72}, {300, 776}}) {
      INFO(type << ", " << shape.first << " of " << shape.second);
      require_agreement_both_ways(
          [&] { return check_token_kernels(at::kCPU, type, shape.first, shape.second); });
    }
  }
}

TEST_CASE("the input kernel agrees with ATen, whether or not images are whole packs") {
  for (const at::ScalarType dtype : kTypes) {
    for (const auto& shape : {std::pair(1, 8), {3, 13}, {4, 44}, {2, 37}}) {
      const int count = shape.first;
      const int side = shape.second;
      INFO(dtype << ", " << count << " of " << side);
      require_agreement_both_ways([&] { return check_input_kernel(at::kCPU, dtype, count, side); });
    }
  }
}

TEST_CASE("the update and the casts agree with ATen, for tensors within a span and over several") {
  for (const int64_t width : {1, 13}) {
    require_agreement_both_ways([&] { return check_weight_kernels(at::kCPU, width); });
  }
}

TEST_CASE("the layers of ResNet-50 and MobileNetV3 give each of an H100's 132 processors blocks") {
  for (const auto& [channels, side] :
       {std::pair(16, 112), {64, 56}, {40, 28}, {80, 14}, {160, 7}, {512, 7}, {2048, 7}}) {
    const int blocks = grid::Tiling(1, 256 * side * side, channels, 8, grid::kFullGrid).blocks();
    REQUIRE(blocks >= (channels * side > 2000 ? 2 : 1) * 132);
    REQUIRE(blocks <= grid::kFullGrid);
  }
}

}  // namespace cairn
