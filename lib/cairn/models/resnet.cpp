// He et al., "Deep Residual Learning for Image Recognition", with the stride on the 3x3
// convolution.
#include <array>
#include <numeric>

#include "cairn/models/architectures.h"
#include "cairn/models/layers.h"
#include "cairn/models/network.h"

namespace cairn {
namespace {

class ResidualBlock : public torch::nn::Module {
 public:
  ResidualBlock(const std::vector<ConvShape>& shapes, int64_t stride, double drop_path)
      : drop_path_(drop_path) {
    for (const ConvShape& shape : shapes) {
      const size_t number = convs_.size() + 1;
      convs_.emplace_back(register_module(cat("conv", number), make_conv(shape)));
      norms_.emplace_back(register_module(cat("bn", number), BatchNorm(shape.out)));
    }
    norms_.back()->weight.detach().zero_();  // As in timm: a new block passes its input through.
    const int64_t in = shapes.front().in;
    const int64_t out = shapes.back().out;
    if (stride != 1 || in != out) {
      downsample_ = register_module("downsample", Chain());
      downsample_->push_back(make_conv({.in = in, .out = out, .stride = stride}));
      downsample_->push_back(BatchNorm(out));
    }
  }

  at::Tensor forward(const at::Tensor& input) {
    at::Tensor x = input;
    for (size_t i = 0; i + 1 < convs_.size(); ++i) {
      x = norms_[i]->then(Activation::kRelu, convs_[i](x));
    }
    x = convs_.back()(x);
    return norms_.back()->end_block(Activation::kRelu, x, downsample_ ? downsample_(input) : input,
                                    drop_path_);
  }

 private:
  double drop_path_;
  std::vector<Conv> convs_;
  std::vector<BatchNorm> norms_;
  Chain downsample_{nullptr};
};

std::vector<ConvShape> basic_block(int64_t in, int64_t width, int64_t stride) {
  return {{.in = in, .out = width, .kernel = 3, .stride = stride},
          {.in = width, .out = width, .kernel = 3}};
}

std::vector<ConvShape> bottleneck_block(int64_t in, int64_t width, int64_t stride) {
  return {{.in = in, .out = width},
          {.in = width, .out = width, .kernel = 3, .stride = stride},
          {.in = width, .out = 4 * width}};
}

class ResNet final : public Network {
 public:
  ResNet(decltype(&basic_block) block, const std::array<int, 4>& depths, const ModelConfig& config,
         int64_t classes)
      : dropout_(config.dropout),
        conv1_(register_module("conv1", make_conv({.in = 3, .out = 64, .kernel = 7, .stride = 2}))),
        bn1_(register_module("bn1", BatchNorm(64))) {
    int64_t channels = 64;
    int64_t width = 64;
    const int last_block = std::accumulate(depths.begin(), depths.end(), -1);
    int number = 0;
    for (const int depth : depths) {
      Chain stage;
      for (int i = 0; i < depth; ++i) {
        const int64_t stride = i == 0 && !stages_.empty() ? 2 : 1;
        const std::vector<ConvShape> shapes = block(channels, width, stride);
        stage->push_back(std::make_shared<ResidualBlock>(shapes, stride,
                                                         config.drop_path * number++ / last_block));
        channels = shapes.back().out;
      }
      stages_.emplace_back(register_module(cat("layer", stages_.size() + 1), stage));
      width *= 2;
    }
    fc_ = register_module("fc", torch::nn::Linear(channels, classes));
  }

  at::Tensor forward(const at::Tensor& images) override {
    const auto stem = [this](const at::Tensor& input) {
      return at::max_pool2d(bn1_->then(Activation::kRelu, conv1_(input)), 3, /*stride=*/2,
                            /*padding=*/1);
    };
    at::Tensor x = run_block(stem, images);
    for (Chain& stage : stages_) x = run_blocks(*stage, std::move(x));
    return fc_(at::dropout(global_average(x).flatten(1), dropout_, is_training()));
  }

  bool begins_with_convolution() const override { return true; }

 private:
  double dropout_;
  Conv conv1_;
  BatchNorm bn1_;
  std::vector<Chain> stages_;
  torch::nn::Linear fc_{nullptr};
};

}  // namespace

std::shared_ptr<Trainable> build_resnet18(const Config& config, int64_t classes) {
  return std::make_shared<ResNet>(basic_block, std::array{2, 2, 2, 2}, config.model, classes);
}

std::shared_ptr<Trainable> build_resnet34(const Config& config, int64_t classes) {
  return std::make_shared<ResNet>(basic_block, std::array{3, 4, 6, 3}, config.model, classes);
}

std::shared_ptr<Trainable> build_resnet50(const Config& config, int64_t classes) {
  return std::make_shared<ResNet>(bottleneck_block, std::array{3, 4, 6, 3}, config.model, classes);
}

}  // namespace cairn
