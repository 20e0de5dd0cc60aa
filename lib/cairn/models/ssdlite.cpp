// Sandler et al., "MobileNetV2", section 6.2, on the maps that Howard et al. take of MobileNetV3.
#include "cairn/models/architectures.h"
#include "cairn/models/mobilenetv3.h"

namespace cairn {
namespace {

ConvShape depthwise_shape(int64_t channels, int64_t stride) {
  return {.in = channels, .out = channels, .kernel = 3, .stride = stride, .groups = channels};
}

Chain conv_norms(const std::vector<ConvShape>& shapes) {
  Chain layers;
  for (const ConvShape& shape : shapes) layers->push_back(ConvNorm(shape, Activation::kNone));
  return layers;
}

/// Convolutions with BatchNorm and ReLU6, and perhaps a plain one after them.
class LiteBlock : public torch::nn::Module {
 public:
  LiteBlock(const std::vector<ConvShape>& shapes, int64_t outputs)
      : layers_(register_module("layers", conv_norms(shapes))),
        last_(
            outputs == 0
                ? nullptr
                : register_module(
                      "conv", make_conv({.in = shapes.back().out, .out = outputs, .bias = true}))) {
    for (const at::Tensor& parameter : parameters()) {
      if (parameter.dim() > 1) parameter.detach().normal_(0, 0.03);
    }
  }

  at::Tensor forward(const at::Tensor& input) {
    at::Tensor x = input;
    for (torch::nn::AnyModule& layer : *layers_) x = at::relu6(layer.forward(x));
    return last_ ? last_(x) : x;
  }

 private:
  Chain layers_;
  Conv last_;
};

/// For each image and anchor, it gives 4 offsets and a score for the background and each class.
class SsdLite final : public MobileNetBackbone {
 public:
  SsdLite(const ModelConfig& config, int64_t classes) {
    const int64_t tail_divisor = config.reduced_tail ? 2 : 1;
    add_blocks(config.drop_path, tail_divisor);
    const std::array<int64_t, 6> channels{
        kTappedChannels, kChannels / tail_divisor, 512, 256, 256, 128};
    const auto top = register_module("head", std::make_shared<Module>());
    top->register_module("extra", extra_);
    top->register_module("classes", classes_);
    top->register_module("boxes", boxes_);
    for (size_t level = 0; level < channels.size(); ++level) {
      const int64_t out = channels.at(level);
      const std::vector first{depthwise_shape(out, 1)};
      classes_->push_back(std::make_shared<LiteBlock>(first, kAnchorsInCell * (classes + 1)));
      boxes_->push_back(std::make_shared<LiteBlock>(first, kAnchorsInCell * 4));
      if (level < 2) continue;
      const std::vector<ConvShape> shapes{{.in = channels.at(level - 1), .out = out / 2},
                                          depthwise_shape(out / 2, 2),
                                          {.in = out / 2, .out = out}};
      extra_->push_back(std::make_shared<LiteBlock>(shapes, 0));
    }
    for (const auto& module : modules(/*include_self=*/false)) {
      if (auto* const norm = module->as<BatchNormImpl>()) norm->options.eps(config.bn_eps);
    }
  }

  at::Tensor forward(const at::Tensor& images) override {
    std::vector<at::Tensor> maps(1);
    at::Tensor last = features(images, maps.data());
    maps.push_back(std::move(last));
    for (torch::nn::AnyModule& block : *extra_) maps.push_back(block.forward(maps.back()));
    const auto by_anchor = [&maps](torch::nn::SequentialImpl& blocks) {
      std::vector<at::Tensor> levels;
      for (torch::nn::AnyModule& block : blocks) {
        const at::Tensor cells = block.forward(maps[levels.size()]).permute({0, 2, 3, 1});
        levels.push_back(cells.reshape(
            {-1, cells.size(1) * cells.size(2) * kAnchorsInCell, cells.size(3) / kAnchorsInCell}));
      }
      return at::cat(levels, 1);
    };
    return at::cat({by_anchor(*boxes_), by_anchor(*classes_)}, 2);
  }

  std::string head_module() const override { return "head"; }

  ModuleTraits module_traits() const override {
    ModuleTraits traits;
    traits.class_module = "head.classes";
    return traits;
  }

 private:
  static constexpr int64_t kAnchorsInCell = 6;

  Chain extra_;
  Chain classes_;
  Chain boxes_;
};

}  // namespace

std::shared_ptr<Trainable> build_ssdlite(const Config& config, int64_t classes) {
  return std::make_shared<SsdLite>(config.model, classes);
}

}  // namespace cairn
