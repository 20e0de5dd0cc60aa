#pragma once

#include "cairn/models/layers.h"
#include "cairn/models/network.h"

namespace cairn {

/// A ResNet up to its pooling, with timm's names.
class ResNetBackbone : public Network {
 public:
  bool begins_with_convolution() const override { return true; }

 protected:
  /// `name` is that of a classifier, such as "resnet18". Only its first `stages` are built.
  ResNetBackbone(const Config& config, const std::string& name, int64_t width, int64_t stages);

  /// Returns the last stage's map. `earlier` gets the stem's and those of the other stages.
  at::Tensor features(const at::Tensor& images, Tensors* earlier = nullptr);
  /// Returns the channels of the stem's map, and of each stage's.
  const std::vector<int64_t>& channels() const { return channels_; }

 private:
  Conv conv1_;
  BatchNorm bn1_;
  std::vector<Chain> stages_;
  std::vector<int64_t> channels_;
};

}  // namespace cairn
