// Three stages of two 3x3 convolutions, for images too small for an ImageNet stem.
#include "cairn/models/architectures.h"
#include "cairn/models/layers.h"
#include "cairn/models/network.h"

namespace cairn {
namespace {

class SmallBlock : public torch::nn::Module {
 public:
  SmallBlock(int64_t in, int64_t out, bool batch_norm)
      : conv_(register_module("conv",
                              make_conv({.in = in, .out = out, .kernel = 3, .bias = !batch_norm}))),
        norm_(batch_norm ? register_module("bn", BatchNorm(out)) : nullptr) {}

  at::Tensor forward(const at::Tensor& input) {
    const at::Tensor x = conv_(input);
    return norm_ ? norm_->then(Activation::kRelu, x) : x.relu_();
  }

 private:
  Conv conv_;
  BatchNorm norm_;
};

class SmallNet final : public Network {
 public:
  SmallNet(const ModelConfig& config, int64_t channels, int64_t classes)
      : dropout_(config.dropout) {
    int64_t width = config.width.value();
    for (; stages_.size() < 3; width *= 2) {
      Chain stage;
      stage->push_back(std::make_shared<SmallBlock>(channels, width, config.batch_norm));
      stage->push_back(std::make_shared<SmallBlock>(width, width, config.batch_norm));
      channels = width;
      stages_.emplace_back(register_module(cat("stage", stages_.size() + 1), stage));
    }
    fc_ = register_module("fc", torch::nn::Linear(channels, classes));
  }

  at::Tensor encode(const at::Tensor& images) override {
    at::Tensor x = run_blocks(*stages_.front(), images);
    for (size_t i = 1; i < stages_.size(); ++i) x = run_blocks(*stages_[i], at::max_pool2d(x, 2));
    return global_average(x).flatten(1);
  }
  at::Tensor forward(const at::Tensor& images) override {
    return fc_(at::dropout(encode(images), dropout_, is_training()));
  }

  bool begins_with_convolution() const override { return true; }

 private:
  double dropout_;
  std::vector<Chain> stages_;
  torch::nn::Linear fc_{nullptr};
};

}  // namespace

std::shared_ptr<Trainable> build_smallnet(const Config& config, int64_t classes) {
  return std::make_shared<SmallNet>(config.model, config.data.input_channels(), classes);
}

}  // namespace cairn
