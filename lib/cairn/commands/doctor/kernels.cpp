// The part of `cairn doctor` that compares Cairn's GPU kernels with ATen.
#include <iomanip>
#include <iostream>

#include "cairn/commands/commands.h"
#include "cairn/commands/doctor/kernel_check.h"
#include "cairn/config/reader.h"
#include "cairn/kernels/kernels.h"
#include "cairn/setup/rank_context.h"

namespace cairn {
namespace {

class KernelTable {
 public:
  /// Prints each check as a line, or as no more than a count if it was not timed and agrees.
  void add(const std::string& title, const std::vector<KernelCheck>& checks) {
    if (checks.front().seconds > 0) std::cout << "  " << title << ":\n";
    for (const KernelCheck& check : checks) {
      ++count_;
      if (!check.agrees()) {
        wrong_.push_back(cat(check.name, " (", title, "), by ", check.error, " times the bound"));
      }
      if (check.seconds == 0) continue;
      std::cout << cat("    ", std::left, std::setw(44), check.name, std::right, std::fixed,
                       std::setprecision(3), std::setw(8), 1e3 * check.seconds, " ms, ATen ",
                       std::setw(8), 1e3 * check.aten_seconds, " ms, ", std::setprecision(2),
                       check.aten_seconds / check.seconds, "x, ", std::setprecision(0),
                       static_cast<double>(check.bytes) / check.seconds / 1e9, " GB/s\n");
    }
    std::cout << std::flush;
  }

  void finish() const {
    if (!wrong_.empty()) {
      fail("kernels: ", wrong_.size(), " of ", count_, " checks DIFFER from ATen, so leave ",
           "train.gpu_kernels off on this device:\n  ", join(wrong_, "\n  "));
    }
    std::cout << "kernels: all " << count_ << " checks agree with ATen\n";
  }

 private:
  int count_ = 0;
  std::vector<std::string> wrong_;
};

}  // namespace

void test_kernels(FileSystem& files, const ConfigSource& source, Gpus& gpus) {
  Config config = source.config_file ? read_config(files, *source.config_file) : Config();
  apply_overrides(config, source.overrides);
  if (config.device == "cpu" || gpus.survey().count == 0) return;
  config.memory = Config().memory;
  const RankContext context = set_up_single_process(config, DistEnv(), gpus);
  const at::Device device = context.device->where();
  if (!kernels::has_gpu_kernels(device)) {
    std::cout << "kernels: this build has none of its own for this GPU\n";
    return;
  }
  std::cout << "kernels: comparing Cairn's with ATen's on " << context.device->hardware() << '\n';
  KernelTable table;
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kHalf}) {
    table.add(cat("3x264x5x7 ", type), check_layer_kernels(device, type, {3, 264, 5, 7}));
    table.add(cat("13 tokens of 264, ", type), check_token_kernels(device, type, 13, 264));
    table.add(cat("3 images of 13 pixels, ", type), check_input_kernel(device, type, 3, 13));
  }

  // A real GPU gets a ResNet-50's largest layer, with as many images as its memory allows.
  const bool is_real = device.is_cuda();
  const int runs = is_real ? 20 : 1;
  const int64_t images = is_real ? std::clamp<int64_t>(context.memory_limit >> 27, 2, 64) : 2;
  const int64_t side = is_real ? 224 : 16;
  const int64_t width = is_real ? 192 : 3;
  at::ScalarType type = config.train.precision == "fp32" ? at::kFloat : at::kBFloat16;
  if (config.train.precision == "fp16") type = at::kHalf;
  const std::array<int64_t, 4> shape{images, 256, side / 4, side / 4};
  table.add(cat("features of ", at::IntArrayRef(shape), " in ", config.train.precision),
            check_layer_kernels(device, type, shape, runs));
  const int64_t tokens = is_real ? 197 * images : 5;
  table.add(cat(tokens, " tokens of ViT-B"), check_token_kernels(device, type, tokens, 768, runs));
  table.add(cat(4 * images, " images of ", side, " pixels"),
            check_input_kernel(device, type, 4 * images, side, runs));
  table.add(cat("a smallnet of width ", width), check_weight_kernels(device, width, runs));
  table.finish();
}

}  // namespace cairn
