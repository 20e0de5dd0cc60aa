// The network of YOLOv5's releases 6.0 to 7.0, with the tensor names of their checkpoints.
#include <ATen/ops/upsample_nearest2d.h>

#include <cmath>

#include "cairn/kernels/weight_casts.h"
#include "cairn/models/architectures.h"
#include "cairn/models/layers.h"
#include "cairn/models/network.h"
#include "cairn/models/yolov5.h"

namespace cairn {
namespace {

constexpr double kYoloMomentum = 0.03;

/// PyTorch's own initialisation of a convolution.
template <class Layer>
Layer drawn_by_fan_in(Layer conv) {
  const double bound = 1 / std::sqrt(static_cast<double>(conv->weight[0].numel()));
  for (const at::Tensor& parameter : conv->parameters()) parameter.detach().uniform_(-bound, bound);
  return conv;
}

/// A module that maps one tensor to another.
struct YoloLayer : torch::nn::Module {
  virtual at::Tensor forward(const at::Tensor& input) = 0;
};
using LayerPointer = std::shared_ptr<YoloLayer>;

/// A convolution, BatchNorm and SiLU.
class ConvSilu final : public YoloLayer {
 public:
  ConvSilu(int64_t in, int64_t out, int64_t kernel = 1, int64_t stride = 1)
      : conv_(register_module(
            "conv", drawn_by_fan_in(
                        make_conv({.in = in, .out = out, .kernel = kernel, .stride = stride})))),
        norm_(register_module("bn", BatchNorm(out, kYoloMomentum, /*eps=*/1e-3))) {}

  at::Tensor forward(const at::Tensor& input) override {
    const int64_t kernel = conv_->weight.size(2);
    if (kernel % 2 == 1) return norm_->then(Activation::kSilu, conv_(input));
    // The stem's kernel is even, and has less padding than `Conv` would give it.
    const int64_t padding = kernel / 2 - 1;
    return norm_->then(Activation::kSilu,
                       at::conv2d(input, kernels::lowered(conv_->weight), {},
                                  conv_->options.stride(), {padding, padding}, {1, 1}));
  }

 private:
  Conv conv_;
  BatchNorm norm_;
};

class YoloBottleneck final : public YoloLayer {
 public:
  YoloBottleneck(int64_t channels, bool adds_input)
      : first_(register_module("cv1", std::make_shared<ConvSilu>(channels, channels))),
        second_(register_module("cv2", std::make_shared<ConvSilu>(channels, channels, 3))),
        adds_input_(adds_input) {}

  at::Tensor forward(const at::Tensor& input) override {
    const at::Tensor branch = second_->forward(first_->forward(input));
    return adds_input_ ? branch.add_(input) : branch;
  }

 private:
  LayerPointer first_;
  LayerPointer second_;
  bool adds_input_;
};

/// Sends half of the channels through bottlenecks, and the other half past them.
class C3 final : public YoloLayer {
 public:
  C3(int64_t in, int64_t out, int64_t count, bool has_shortcuts)
      : into_blocks_(register_module("cv1", std::make_shared<ConvSilu>(in, out / 2))),
        past_blocks_(register_module("cv2", std::make_shared<ConvSilu>(in, out / 2))),
        join_(register_module("cv3", std::make_shared<ConvSilu>(out, out))) {
    const auto list = register_module("m", std::make_shared<Module>());
    for (int64_t i = 0; i < count; ++i) {
      blocks_.push_back(
          list->register_module(cat(i), std::make_shared<YoloBottleneck>(out / 2, has_shortcuts)));
    }
  }

  at::Tensor forward(const at::Tensor& input) override {
    at::Tensor x = into_blocks_->forward(input);
    for (const LayerPointer& block : blocks_) x = block->forward(x);
    return join_->forward(at::cat({x, past_blocks_->forward(input)}, 1));
  }

 private:
  LayerPointer into_blocks_;
  LayerPointer past_blocks_;
  LayerPointer join_;
  std::vector<LayerPointer> blocks_;
};

/// Spatial pyramid pooling, by three pools in a row.
class Sppf final : public YoloLayer {
 public:
  explicit Sppf(int64_t channels)
      : reduce_(register_module("cv1", std::make_shared<ConvSilu>(channels, channels / 2))),
        join_(register_module("cv2", std::make_shared<ConvSilu>(2 * channels, channels))) {}

  at::Tensor forward(const at::Tensor& input) override {
    std::vector maps{reduce_->forward(input)};
    while (maps.size() < 4) {
      maps.push_back(at::max_pool2d(maps.back(), {5, 5}, {1, 1}, {2, 2}, {1, 1}));
    }
    return join_->forward(at::cat(maps, 1));
  }

 private:
  LayerPointer reduce_;
  LayerPointer join_;
};

/// Gives a row for each anchor of each cell, ordered by level, anchor, row and column.
class YoloHead final : public torch::nn::Module {
 public:
  YoloHead(const std::array<int64_t, 3>& channels, int64_t classes)
      : fields_(yolo::kClasses + classes) {
    const at::Tensor pixels =
        at::tensor({10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326});
    anchors_ = register_buffer("anchors", pixels.view({3, yolo::kAnchors, 2}) /
                                              at::tensor(yolo::kStrides).view({3, 1, 1}));
    const auto list = register_module("m", std::make_shared<Module>());
    for (size_t level = 0; level < channels.size(); ++level) {
      const ConvShape shape{
          .in = channels.at(level), .out = yolo::kAnchors * fields_, .bias = true};
      convs_.emplace_back(list->register_module(cat(level), drawn_by_fan_in(make_conv(shape))));
      // At first it expects eight objects in an image of 640 pixels, of any class.
      const at::Tensor bias = convs_.back()->bias.detach().view({yolo::kAnchors, fields_});
      const double side = static_cast<double>(yolo::kStrides.at(level)) / 640;
      bias.select(1, yolo::kObjectness).add_(std::log(8 * side * side));
      bias.slice(1, yolo::kClasses).add_(std::log(0.6 / (static_cast<double>(classes) - 0.99999)));
    }
  }

  /// Returns the logits of each level, as images x anchors x rows x columns x fields.
  std::vector<at::Tensor> logits(const std::array<at::Tensor, 3>& maps) {
    std::vector<at::Tensor> levels;
    for (const at::Tensor& map : maps) {
      const at::Tensor cells = convs_[levels.size()](map).permute({0, 2, 3, 1});
      levels.push_back(cells.reshape({-1, map.size(2), map.size(3), yolo::kAnchors, fields_})
                           .permute({0, 3, 1, 2, 4}));
    }
    return levels;
  }

  /// Turns each level's logits into boxes in pixels and probabilities.
  std::vector<at::Tensor> decode(std::vector<at::Tensor> levels) const {
    for (int64_t level = 0; at::Tensor& rows : levels) {
      const at::Tensor shares = rows.to(at::kFloat).sigmoid();
      const auto field = [&shares](int64_t first, int64_t end) {
        return shares.slice(4, first, end);
      };
      const auto places = [&shares](int64_t axis) {
        return at::arange(shares.size(axis), shares.options()).sub(0.5);
      };
      const int64_t stride = yolo::kStrides.at(static_cast<size_t>(level));
      const at::Tensor anchors = anchors_[level++].view({yolo::kAnchors, 1, 1, 2});
      rows = at::cat(
          {(field(0, 1) * 2 + places(3).view({-1, 1})) * stride,
           (field(1, 2) * 2 + places(2).view({-1, 1, 1})) * stride,
           (field(2, 4) * 2).square() * (anchors * stride), field(yolo::kObjectness, fields_)},
          4);
    }
    return levels;
  }

  const at::Tensor& anchors() const { return anchors_; }

 private:
  int64_t fields_;
  at::Tensor anchors_;  ///< Levels x anchors x (width, height), in cells.
  std::vector<Conv> convs_;
};

at::Tensor as_rows(std::vector<at::Tensor> levels) {
  for (at::Tensor& level : levels) level = level.flatten(1, 3);
  return at::cat(levels, 1);
}

class Yolov5 final : public Network {
 public:
  Yolov5(double depth, double width, int64_t classes)
      : list_(register_module("model", std::make_shared<Module>())) {
    const auto wide = [width](double base) {
      return 8 * std::llround(std::ceil(base * width / 8));
    };
    const auto deep = [depth](double base) { return std::max(std::llrint(base * depth), 1LL); };
    add<ConvSilu>(0, 3, wide(64), 6, 2);
    double base = 64;
    for (int number = 1; const double count : {3, 6, 9, 3}) {
      add<ConvSilu>(number++, wide(base), wide(2 * base), 3, 2);
      base *= 2;
      add<C3>(number++, wide(base), wide(base), deep(count), /*has_shortcuts=*/true);
    }
    add<Sppf>(9, wide(1024));
    // The missing numbers are those of the layers that enlarge and join maps.
    const auto add_neck = [&](int number, double in, double out) {
      add<C3>(number, wide(in), wide(out), deep(3), /*has_shortcuts=*/false);
    };
    add<ConvSilu>(10, wide(1024), wide(512));
    add_neck(13, 1024, 512);
    add<ConvSilu>(14, wide(512), wide(256));
    add_neck(17, 512, 256);
    add<ConvSilu>(18, wide(256), wide(256), 3, 2);
    add_neck(20, 512, 512);
    add<ConvSilu>(21, wide(512), wide(512), 3, 2);
    add_neck(23, 1024, 1024);
    head_ = list_->register_module(
        "24", std::make_shared<YoloHead>(std::array<int64_t, 3>{wide(256), wide(512), wide(1024)},
                                         classes));
  }

  /// In evaluation mode the rows are decoded.
  at::Tensor forward(const at::Tensor& images) override {
    return run(Function::kForward, {images}).front();
  }

  Tensors run(Function /*function*/, const Tensors& inputs) override {
    const std::vector<at::Tensor> levels = head_->logits(maps_of(inputs.front()));
    const at::Tensor logits = as_rows(levels);
    return {is_training() ? logits : as_rows(head_->decode(levels)), logits, head_->anchors()};
  }

  /// The anchors are outside it, since they go with the weights whatever the classes are.
  std::string head_module() const override { return "model.24.m"; }
  bool begins_with_convolution() const override { return true; }

  ModuleTraits module_traits() const override {
    ModuleTraits traits;
    for (const auto& [name, buffer] : buffers_by_name()) {
      if (buffer.is_floating_point()) traits.decays[name] = 1 - kYoloMomentum;
    }
    traits.decays["model.24.anchors"] = std::nullopt;
    return traits;
  }

 private:
  template <class Kind, class... Arguments>
  void add(int number, Arguments... arguments) {
    layers_[number] = list_->register_module(cat(number), std::make_shared<Kind>(arguments...));
  }

  /// Runs the layers from `first` to `last`.
  at::Tensor run(int first, int last, at::Tensor x) const {
    for (int number = first; number <= last; ++number) {
      YoloLayer& layer = *layers_.at(number);
      x = run_block([&layer](const at::Tensor& input) { return layer.forward(input); }, x);
    }
    return x;
  }

  std::array<at::Tensor, 3> maps_of(const at::Tensor& images) const {
    const auto enlarged_onto = [](const at::Tensor& coarse, const at::Tensor& fine) {
      return at::cat({at::upsample_nearest2d(coarse, std::nullopt, std::vector{2.0, 2.0}), fine},
                     1);
    };
    const at::Tensor by_8 = run(0, 4, images);
    const at::Tensor by_16 = run(5, 6, by_8);
    const at::Tensor top = run(7, 10, by_16);
    const at::Tensor middle = run(13, 14, enlarged_onto(top, by_16));
    const at::Tensor small = run(17, 17, enlarged_onto(middle, by_8));
    const at::Tensor medium = run(20, 20, at::cat({run(18, 18, small), middle}, 1));
    return {small, medium, run(23, 23, at::cat({run(21, 21, medium), top}, 1))};
  }

  std::shared_ptr<Module> list_;
  std::map<int, LayerPointer> layers_;
  std::shared_ptr<YoloHead> head_;
};

}  // namespace

NetworkBuilder yolov5_of_size(double depth, double width) {
  return [=](const Config& /*config*/, int64_t classes) {
    return std::make_shared<Yolov5>(depth, width, classes);
  };
}

}  // namespace cairn
