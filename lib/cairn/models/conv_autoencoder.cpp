// Convolutions that each halve the frame, a linear map to the latents, and the same way back.
#include "cairn/models/architectures.h"
#include "cairn/models/layers.h"
#include "cairn/models/network.h"

namespace cairn {
namespace {

/// Channels, height and width.
using MapShape = std::array<int64_t, 3>;

/// The frame's, and then each stage's.
std::vector<MapShape> map_shapes(const Config& config) {
  constexpr int64_t kMaxDoublings = 3;
  std::vector<MapShape> shapes{
      {config.data.channels.value(), config.data.frame_height(), config.data.frame_width()}};
  for (int64_t stage = 0; stage < config.model.depth.value(); ++stage) {
    const MapShape before = shapes.back();
    shapes.push_back({config.model.width.value() << std::min(stage, kMaxDoublings),
                      (before[1] + 1) / 2, (before[2] + 1) / 2});
  }
  return shapes;
}

/// Doubles a map, less one along a side that was odd before it was halved.
class DoublingStage : public torch::nn::Module {
 public:
  DoublingStage(int64_t in, const MapShape& to, bool is_last)
      : conv_(register_module(
            "conv", torch::nn::ConvTranspose2d(torch::nn::ConvTranspose2dOptions(in, to[0], 3)
                                                   .stride(2)
                                                   .padding(1)
                                                   .output_padding({1 - to[1] % 2, 1 - to[2] % 2})
                                                   .bias(is_last)))),
        norm_(is_last ? nullptr : register_module("bn", BatchNorm(to[0]))) {
    if (is_last) conv_->weight.detach().mul_(0.1);  // So that the sigmoid does not start saturated.
  }

  at::Tensor forward(const at::Tensor& input) {
    const at::Tensor x = conv_(input);
    return norm_ ? norm_->then(Activation::kRelu, x) : x.to(at::kFloat).sigmoid();
  }

 private:
  torch::nn::ConvTranspose2d conv_;
  BatchNorm norm_;
};

class ConvAutoencoder final : public Network {
 public:
  ConvAutoencoder(const std::vector<MapShape>& shapes, int64_t latent) : smallest_(shapes.back()) {
    const int64_t features = smallest_[0] * smallest_[1] * smallest_[2];
    const auto encoder = register_module("encoder", std::make_shared<Module>());
    encoder->register_module("stages", halving_);
    for (size_t i = 1; i < shapes.size(); ++i) {
      halving_->push_back(
          ConvNorm(ConvShape{.in = shapes[i - 1][0], .out = shapes[i][0], .kernel = 3, .stride = 2},
                   Activation::kRelu));
    }
    to_latent_ = encoder->register_module("fc", torch::nn::Linear(features, latent));

    const auto decoder = register_module("decoder", std::make_shared<Module>());
    from_latent_ = decoder->register_module("fc", torch::nn::Linear(latent, features));
    decoder->register_module("stages", doubling_);
    for (size_t i = shapes.size() - 1; i > 0; --i) {
      doubling_->push_back(std::make_shared<DoublingStage>(shapes[i][0], shapes[i - 1], i == 1));
    }
  }

  at::Tensor encode(const at::Tensor& frames) override {
    return to_latent_(run_blocks(*halving_, frames).flatten(1));
  }

  at::Tensor forward(const at::Tensor& frames) override {
    const at::Tensor map =
        from_latent_(encode(frames)).relu().view({-1, smallest_[0], smallest_[1], smallest_[2]});
    return run_blocks(*doubling_, map.contiguous(at::MemoryFormat::ChannelsLast));
  }

  std::string head_module() const override { return "decoder"; }

 private:
  MapShape smallest_;
  Chain halving_;
  torch::nn::Linear to_latent_{nullptr};
  torch::nn::Linear from_latent_{nullptr};
  Chain doubling_;
};

}  // namespace

std::shared_ptr<Trainable> build_conv_autoencoder(const Config& config, int64_t /*classes*/) {
  constexpr int64_t kMaxWeights = 2'000'000'000;
  const std::vector<MapShape> shapes = map_shapes(config);
  const auto [channels, height, width] = shapes.back();
  if (channels * height * width > kMaxWeights / config.model.latent.value()) {
    config.refuse_key("model.depth", "leaves ", channels, " maps of ", width, "x", height,
                      ", which would take over ", kMaxWeights,
                      " weights to map to the latents; raise it");
  }
  return std::make_shared<ConvAutoencoder>(shapes, config.model.latent.value());
}

}  // namespace cairn
