// Ronneberger et al., "U-Net", with a ResNet on the way down.
#include "cairn/models/architectures.h"
#include "cairn/models/resnet.h"

namespace cairn {
namespace {

class UNet final : public ResNetBackbone {
 public:
  UNet(const Config& config, int64_t classes)
      : ResNetBackbone(config, config.model.encoder.value_or("resnet18"),
                       config.model.width.value(), config.model.depth.value_or(4)) {
    constexpr int64_t kNarrowest = 8;
    const auto decoder = register_module("decoder", std::make_shared<Module>());
    decoder->register_module("blocks", blocks_);
    int64_t in = channels().back();
    // Level 0 has the image's size, and each further one half that of the last.
    for (size_t level = channels().size(); level-- > 0;) {
      const int64_t out = std::max((config.model.width.value() << level) / 4, kNarrowest);
      const int64_t skipped = level > 0 ? channels()[level - 1] : 0;
      Chain block;
      block->push_back(
          ConvNorm(ConvShape{.in = in + skipped, .out = out, .kernel = 3}, Activation::kRelu));
      block->push_back(ConvNorm(ConvShape{.in = out, .out = out, .kernel = 3}, Activation::kRelu));
      blocks_->push_back(block);
      in = out;
    }
    classifier_ =
        decoder->register_module("classifier", make_conv({.in = in, .out = classes, .bias = true}));
    classifier_->weight.detach().normal_(0, 1 / std::sqrt(static_cast<double>(in)));
  }

  at::Tensor forward(const at::Tensor& images) override {
    Tensors skips;
    at::Tensor x = features(images, &skips);
    for (torch::nn::AnyModule& block : *blocks_) {
      x = at::upsample_nearest2d(x, (skips.empty() ? images : skips.back()).sizes().slice(2));
      if (!skips.empty()) {
        x = at::cat({x, skips.back()}, 1);
        skips.pop_back();
      }
      x = run_block([&block](const at::Tensor& input) { return block.forward(input); }, x);
    }
    return classifier_(x);
  }

  std::string head_module() const override { return "decoder"; }
  ModuleTraits module_traits() const override {
    ModuleTraits traits;
    traits.class_module = "decoder.classifier";
    return traits;
  }

 private:
  Chain blocks_;
  Conv classifier_{nullptr};
};

}  // namespace

std::shared_ptr<Trainable> build_unet(const Config& config, int64_t classes) {
  if (config.model.depth > 4) config.refuse_key("model.depth", "must be from 1 to 4 for unet");
  return std::make_shared<UNet>(config, classes);
}

}  // namespace cairn
