// Ronneberger et al., "U-Net", with a ResNet on the way down.
#include "cairn/kernels/upsampled_convolution.h"
#include "cairn/models/architectures.h"
#include "cairn/models/resnet.h"

namespace cairn {
namespace {

/// Enlarges a map, joins it with one from the encoder, and applies two convolutions.
class DecoderBlock : public torch::nn::Module {
 public:
  DecoderBlock(int64_t in, int64_t out) {
    const auto first = register_module("0", std::make_shared<Module>());
    conv_ = first->register_module("conv", make_conv({.in = in, .out = out, .kernel = 3}));
    norm_ = first->register_module("bn", BatchNorm(out));
    second_ = register_module(
        "1", ConvNorm(ConvShape{.in = out, .out = out, .kernel = 3}, Activation::kRelu));
  }

  at::Tensor join(const at::Tensor& coarse, at::IntArrayRef size, const at::Tensor& fine) const {
    return kernels::convolve_upsampled(coarse, size, fine, conv_->weight);
  }
  at::Tensor finish(const at::Tensor& joined) {
    return second_(norm_->then(Activation::kRelu, joined));
  }

 private:
  Conv conv_{nullptr};
  BatchNorm norm_{nullptr};
  ConvNorm second_{nullptr};
};

class UNet final : public ResNetBackbone {
 public:
  UNet(const Config& config, int64_t classes)
      : ResNetBackbone(config, config.model.encoder.value_or("resnet18"),
                       config.model.width.value(), config.model.depth.value_or(4)) {
    constexpr int64_t kNarrowest = 8;
    const auto decoder = register_module("decoder", std::make_shared<Module>());
    const auto blocks = decoder->register_module("blocks", std::make_shared<Module>());
    int64_t in = channels().back();
    // Level 0 has the image's size, and each further one half that of the last.
    for (size_t level = channels().size(); level-- > 0;) {
      const int64_t out = std::max((config.model.width.value() << level) / 4, kNarrowest);
      const int64_t skipped = level > 0 ? channels()[level - 1] : 0;
      blocks_.push_back(blocks->register_module(cat(blocks_.size()),
                                                std::make_shared<DecoderBlock>(in + skipped, out)));
      in = out;
    }
    classifier_ =
        decoder->register_module("classifier", make_conv({.in = in, .out = classes, .bias = true}));
    classifier_->weight.detach().normal_(0, 1 / std::sqrt(static_cast<double>(in)));
  }

  at::Tensor forward(const at::Tensor& images) override {
    Tensors skips;
    at::Tensor x = features(images, &skips);
    skips.insert(skips.begin(), at::Tensor());
    for (const auto& block : blocks_) {
      x = block->join(x, (skips.back().defined() ? skips.back() : images).sizes().slice(2),
                      skips.back());
      skips.pop_back();
      x = run_block([&block](const at::Tensor& input) { return block->finish(input); }, x);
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
  std::vector<std::shared_ptr<DecoderBlock>> blocks_;
  Conv classifier_{nullptr};
};

}  // namespace

std::shared_ptr<Trainable> build_unet(const Config& config, int64_t classes) {
  if (config.model.depth > 4) config.refuse_key("model.depth", "must be from 1 to 4 for unet");
  return std::make_shared<UNet>(config, classes);
}

}  // namespace cairn
