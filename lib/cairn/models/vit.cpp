// Dosovitskiy et al., "An Image is Worth 16x16 Words", with a class token.
#include <torch/nn/modules/normalization.h>

#include "cairn/kernels/tokens.h"
#include "cairn/models/architectures.h"
#include "cairn/models/layers.h"
#include "cairn/models/network.h"

namespace cairn {
namespace {

constexpr int64_t kPatchSide = 16;
constexpr int64_t kHeadWidth = 64;

torch::nn::Linear vit_linear(int64_t in, int64_t out) {
  torch::nn::Linear linear(in, out);
  linear->weight.detach().normal_(0, 0.02);
  linear->bias.detach().zero_();
  return linear;
}

torch::nn::LayerNorm vit_norm(int64_t width) {
  return torch::nn::LayerNorm(torch::nn::LayerNormOptions({width}).eps(1e-6));
}

at::Tensor through(const torch::nn::Linear& layer, const at::Tensor& input, bool gelu = false) {
  return kernels::linear(input, layer->weight, layer->bias, gelu);
}

kernels::TokenNorm before_linear(const torch::nn::LayerNorm& norm) {
  return {
      .weight = norm->weight, .bias = norm->bias, .eps = norm->options.eps(), .feeds_linear = true};
}

class EncoderBlock : public torch::nn::Module {
 public:
  EncoderBlock(int64_t width, double drop_path) : drop_path_(drop_path) {
    norm1_ = register_module("norm1", vit_norm(width));
    const auto attention = register_module("attn", std::make_shared<Module>());
    qkv_ = attention->register_module("qkv", vit_linear(width, 3 * width));
    projection_ = attention->register_module("proj", vit_linear(width, width));
    norm2_ = register_module("norm2", vit_norm(width));
    const auto mlp = register_module("mlp", std::make_shared<Module>());
    widen_ = mlp->register_module("fc1", vit_linear(width, 4 * width));
    narrow_ = mlp->register_module("fc2", vit_linear(4 * width, width));
  }

  at::Tensor forward(const at::Tensor& input) {
    const kernels::Normalised first = kernels::add_and_normalise(input, {}, before_linear(norm1_));
    const kernels::Normalised second = kernels::add_and_normalise(
        first.sum, drop_path(attend(first.output), drop_path_, is_training()),
        before_linear(norm2_));
    return second.sum + drop_path(through(narrow_, through(widen_, second.output, /*gelu=*/true)),
                                  drop_path_, is_training());
  }

 private:
  at::Tensor attend(const at::Tensor& x) {
    // Queries, keys and values, each N x heads x tokens x 64.
    const auto parts = through(qkv_, x)
                           .view({-1, x.size(1), 3, x.size(2) / kHeadWidth, kHeadWidth})
                           .permute({2, 0, 3, 1, 4})
                           .unbind();
    return through(projection_,
                   kernels::attention(parts[0], parts[1], parts[2]).transpose(1, 2).flatten(2));
  }

  double drop_path_;
  torch::nn::LayerNorm norm1_{nullptr};
  torch::nn::LayerNorm norm2_{nullptr};
  torch::nn::Linear qkv_{nullptr};
  torch::nn::Linear projection_{nullptr};
  torch::nn::Linear widen_{nullptr};
  torch::nn::Linear narrow_{nullptr};
};

class VisionTransformer final : public Network {
 public:
  VisionTransformer(const Config& config, int64_t width, int depth, int64_t classes)
      : dropout_(config.model.dropout) {
    const DataConfig& data = config.data;
    for (const int64_t side : {data.image_width(), data.image_height()}) {
      if (side % kPatchSide == 0) continue;
      config.refuse_key("data.image_size", data.more_image_size.empty() ? "is " : "has ", side,
                        ", but ", config.model.name, " needs a multiple of ", kPatchSide);
    }
    const int64_t tokens =
        1 + (data.image_width() / kPatchSide) * (data.image_height() / kPatchSide);
    class_token_ = register_parameter("cls_token", at::empty({1, 1, width}).normal_(0, 1e-6));
    positions_ = register_parameter("pos_embed", at::empty({1, tokens, width}).normal_(0, 0.02));
    patches_ =
        register_module("patch_embed", std::make_shared<Module>())
            ->register_module(
                "proj",
                torch::nn::Conv2d(torch::nn::Conv2dOptions(data.input_channels(), width, kPatchSide)
                                      .stride(kPatchSide)));
    register_module("blocks", blocks_);
    for (int i = 0; i < depth; ++i) {
      blocks_->push_back(
          std::make_shared<EncoderBlock>(width, config.model.drop_path * i / (depth - 1)));
    }
    norm_ = register_module("norm", vit_norm(width));
    head_ = register_module("head", vit_linear(width, classes));
  }

  at::Tensor encode(const at::Tensor& images) override {
    const at::Tensor patches = patches_(images).flatten(2).transpose(1, 2);
    const at::Tensor tokens =
        at::cat({class_token_.expand_as(patches.narrow(1, 0, 1)), patches}, 1);
    return norm_(run_blocks(*blocks_, tokens + positions_).select(1, 0));
  }
  at::Tensor forward(const at::Tensor& images) override {
    return head_(at::dropout(encode(images), dropout_, is_training()));
  }

  std::vector<std::string> no_weight_decay() const override { return {"cls_token", "pos_embed"}; }

  bool begins_with_convolution() const override { return true; }

 private:
  double dropout_;
  at::Tensor class_token_;
  at::Tensor positions_;
  torch::nn::Conv2d patches_{nullptr};
  Chain blocks_;
  torch::nn::LayerNorm norm_{nullptr};
  torch::nn::Linear head_{nullptr};
};

}  // namespace

NetworkBuilder vit_of_size(int64_t width, int depth) {
  return [width, depth](const Config& config, int64_t classes) {
    return std::make_shared<VisionTransformer>(config, width, depth, classes);
  };
}

}  // namespace cairn
