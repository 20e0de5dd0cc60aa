// Howard et al., "Searching for MobileNetV3", table 1.
#include "cairn/models/mobilenetv3.h"

#include <cmath>

#include "cairn/models/architectures.h"

namespace cairn {
namespace {

struct MobileBlockShape {
  int64_t kernel;
  int64_t expanded;
  int64_t out;
  int64_t stride;
  int64_t squeezed;  ///< 0 for no squeeze-and-excite.
};

struct MobileStage {
  bool hard_swish;  ///< Or else ReLU.
  std::vector<MobileBlockShape> blocks;
};

std::vector<MobileStage> large_stages(int64_t tail_divisor) {
  const MobileBlockShape tail{.kernel = 5,
                              .expanded = 960 / tail_divisor,
                              .out = 160 / tail_divisor,
                              .stride = 1,
                              .squeezed = 240 / tail_divisor};
  // NOLINTBEGIN(modernize-use-designated-initializers): a table
  return {
      {false, {{3, 16, 16, 1, 0}}},
      {false, {{3, 64, 24, 2, 0}, {3, 72, 24, 1, 0}}},
      {false, {{5, 72, 40, 2, 24}, {5, 120, 40, 1, 32}, {5, 120, 40, 1, 32}}},
      {true, {{3, 240, 80, 2, 0}, {3, 200, 80, 1, 0}, {3, 184, 80, 1, 0}, {3, 184, 80, 1, 0}}},
      {true, {{3, 480, 112, 1, 120}, {3, 672, 112, 1, 168}}},
      {true, {{5, 672, tail.out, 2, 168}, tail, tail}},
  };
  // NOLINTEND(modernize-use-designated-initializers)
}

class SqueezeExcite : public torch::nn::Module {
 public:
  SqueezeExcite(int64_t channels, int64_t squeezed)
      : reduce_(register_module("conv_reduce",
                                make_conv({.in = channels, .out = squeezed, .bias = true}))),
        expand_(register_module("conv_expand",
                                make_conv({.in = squeezed, .out = channels, .bias = true}))) {}

  at::Tensor forward(const at::Tensor& input) {
    return kernels::scale_channels(
        input, at::hardsigmoid(expand_(reduce_(global_average(input)).relu_())));
  }

 private:
  Conv reduce_;
  Conv expand_;
};

/// Expands, filters each channel alone, and projects. The first block does not expand, and timm
/// then numbers and names its layers differently.
class InvertedResidual : public torch::nn::Module {
 public:
  InvertedResidual(int64_t in, const MobileBlockShape& shape, bool hard_swish, double drop_path)
      : drop_path_(drop_path),
        hard_swish_(hard_swish),
        adds_input_(shape.stride == 1 && in == shape.out) {
    const int64_t mid = shape.expanded;
    if (mid != in) add_layer("conv_pw", {.in = in, .out = mid});
    add_layer(
        "conv_dw",
        {.in = mid, .out = mid, .kernel = shape.kernel, .stride = shape.stride, .groups = mid});
    if (shape.squeezed > 0) {
      excite_ = register_module("se", std::make_shared<SqueezeExcite>(mid, shape.squeezed));
    }
    add_layer(mid != in ? "conv_pwl" : "conv_pw", {.in = mid, .out = shape.out});
  }

  at::Tensor forward(const at::Tensor& input) { return finish(expand(input), input); }

  at::Tensor expand(const at::Tensor& input) {
    return convs_.size() > 2 ? activated(0, input) : input;
  }

  /// `input` is needed only by a block that keeps its shape.
  at::Tensor finish(at::Tensor x, const at::Tensor& input) {
    x = activated(convs_.size() - 2, x);
    if (excite_) x = excite_->forward(x);
    x = convs_.back()(x);
    return adds_input_ ? norms_.back()->end_block(Activation::kNone, x, input, drop_path_)
                       : norms_.back()(x);
  }

 private:
  at::Tensor activated(size_t layer, const at::Tensor& input) {
    return norms_[layer]->then(hard_swish_ ? Activation::kHardSwish : Activation::kRelu,
                               convs_[layer](input));
  }

  void add_layer(const std::string& name, const ConvShape& shape) {
    convs_.emplace_back(register_module(name, make_conv(shape)));
    norms_.emplace_back(register_module(cat("bn", convs_.size()), BatchNorm(shape.out)));
  }

  double drop_path_;
  bool hard_swish_;
  bool adds_input_;
  std::vector<Conv> convs_;
  std::vector<BatchNorm> norms_;
  std::shared_ptr<SqueezeExcite> excite_;
};

class MobileNetV3 final : public MobileNetBackbone {
 public:
  MobileNetV3(const ModelConfig& config, int64_t channels, int64_t classes)
      : MobileNetBackbone(channels),
        dropout_(config.dropout),
        head_(
            register_module("conv_head", make_conv({.in = kChannels, .out = 1280, .bias = true}))),
        classifier_(register_module("classifier", torch::nn::Linear(1280, classes))) {
    add_blocks(config.drop_path);
    const double bound = 1 / std::sqrt(static_cast<double>(classes));
    classifier_->weight.detach().uniform_(-bound, bound);
    classifier_->bias.detach().zero_();
  }

  at::Tensor encode(const at::Tensor& images) override {
    return at::hardswish(head_(global_average(features(images)))).flatten(1);
  }
  at::Tensor forward(const at::Tensor& images) override {
    return classifier_(at::dropout(encode(images), dropout_, is_training()));
  }

 private:
  double dropout_;
  Conv head_;
  torch::nn::Linear classifier_;
};

}  // namespace

MobileNetBackbone::MobileNetBackbone(int64_t channels)
    : stem_(register_module("conv_stem",
                            make_conv({.in = channels, .out = 16, .kernel = 3, .stride = 2}))),
      stem_norm_(register_module("bn1", BatchNorm(16))),
      blocks_(register_module("blocks", Chain())) {}

void MobileNetBackbone::add_blocks(double drop_path, int64_t tail_divisor) {
  constexpr int kBlocks = 16;  // With the last convolution, as timm counts them.
  int number = 0;
  int64_t channels = 16;
  for (const MobileStage& shapes : large_stages(tail_divisor)) {
    Chain stage;
    for (const MobileBlockShape& shape : shapes.blocks) {
      const auto block = std::make_shared<InvertedResidual>(channels, shape, shapes.hard_swish,
                                                            drop_path * number++ / kBlocks);
      stage->push_back(block);
      if (shape.stride == 2) last_halving_ = block.get();
      channels = shape.out;
    }
    blocks_->push_back(stage);
  }
  Chain last;
  last->push_back(ConvNorm(ConvShape{.in = channels, .out = kChannels / tail_divisor},
                           Activation::kHardSwish, "bn1"));
  blocks_->push_back(last);
}

at::Tensor MobileNetBackbone::features(const at::Tensor& images, at::Tensor* tap) {
  const auto stem = [this](const at::Tensor& input) {
    return stem_norm_->then(Activation::kHardSwish, stem_(input));
  };
  at::Tensor x = run_block(stem, images);
  for (const auto& stage : blocks_->children()) {
    for (torch::nn::AnyModule& block : *stage->as<ChainImpl>()) {
      if (tap == nullptr || block.ptr().get() != last_halving_) {
        x = run_block([&block](const at::Tensor& input) { return block.forward(input); }, x);
        continue;
      }
      auto& halves = block.get<InvertedResidual>();
      *tap = run_block([&halves](const at::Tensor& input) { return halves.expand(input); }, x);
      x = run_block([&halves](const at::Tensor& input) { return halves.finish(input, {}); }, *tap);
    }
  }
  return x;
}

std::shared_ptr<Trainable> build_mobilenetv3_large(const Config& config, int64_t classes) {
  return std::make_shared<MobileNetV3>(config.model, config.data.input_channels(), classes);
}

}  // namespace cairn
