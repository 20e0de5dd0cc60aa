// He et al., "Deep Residual Learning for Image Recognition", with the stride on the 3x3
// convolution.

#include <numeric>

#include "cairn/models/architectures.h"
#include "cairn/models/resnet.h"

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

class ResNet final : public ResNetBackbone {
 public:
  ResNet(const Config& config, const std::string& name, int64_t classes)
      : ResNetBackbone(config, name, /*width=*/64, /*stages=*/4),
        dropout_(config.model.dropout),
        fc_(register_module("fc", torch::nn::Linear(channels().back(), classes))) {}

  at::Tensor encode(const at::Tensor& images) override {
    return global_average(features(images)).flatten(1);
  }
  at::Tensor forward(const at::Tensor& images) override {
    return fc_(at::dropout(encode(images), dropout_, is_training()));
  }

 private:
  double dropout_;
  torch::nn::Linear fc_;
};

}  // namespace

ResNetBackbone::ResNetBackbone(const Config& config, const std::string& name, int64_t width,
                               int64_t stages)
    : conv1_(register_module(
          "conv1",
          make_conv({.in = config.data.input_channels(), .out = width, .kernel = 7, .stride = 2}))),
      bn1_(register_module("bn1", BatchNorm(width))),
      channels_{width} {
  const auto block = name == "resnet50" ? bottleneck_block : basic_block;
  std::vector<int> depths = name == "resnet18" ? std::vector{2, 2, 2, 2} : std::vector{3, 4, 6, 3};
  depths.resize(static_cast<size_t>(stages));
  const int last_block = std::accumulate(depths.begin(), depths.end(), -1);
  int number = 0;
  for (const int depth : depths) {
    Chain stage;
    int64_t in = channels_.back();
    for (int i = 0; i < depth; ++i) {
      const int64_t stride = i == 0 && !stages_.empty() ? 2 : 1;
      const std::vector<ConvShape> shapes = block(in, width, stride);
      stage->push_back(std::make_shared<ResidualBlock>(
          shapes, stride, config.model.drop_path * number++ / last_block));
      in = shapes.back().out;
    }
    stages_.emplace_back(register_module(cat("layer", stages_.size() + 1), stage));
    channels_.push_back(in);
    width *= 2;
  }
}

at::Tensor ResNetBackbone::features(const at::Tensor& images, Tensors* earlier) {
  const auto stem = [this](const at::Tensor& input) {
    return bn1_->then(Activation::kRelu, conv1_(input));
  };
  const auto pool = [](const at::Tensor& input) {
    return at::max_pool2d(input, 3, /*stride=*/2, /*padding=*/1);
  };
  at::Tensor x;
  if (earlier == nullptr) {
    x = run_block([=](const at::Tensor& input) { return pool(stem(input)); }, images);
  } else {
    x = pool(earlier->emplace_back(run_block(stem, images)));
  }
  for (Chain& stage : stages_) {
    x = run_blocks(*stage, std::move(x));
    if (earlier != nullptr && &stage != &stages_.back()) earlier->push_back(x);
  }
  return x;
}

NetworkBuilder resnet_named(const std::string& name) {
  return [name](const Config& config, int64_t classes) {
    return std::make_shared<ResNet>(config, name, classes);
  };
}

}  // namespace cairn
