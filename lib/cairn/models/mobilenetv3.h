#pragma once

#include "cairn/models/layers.h"
#include "cairn/models/network.h"

namespace cairn {

/// MobileNetV3-Large up to its last convolution, with timm's names.
class MobileNetBackbone : public Network {
 public:
  static constexpr int64_t kTappedChannels = 672;
  static constexpr int64_t kChannels = 960;

  bool begins_with_convolution() const override { return true; }

 protected:
  explicit MobileNetBackbone(int64_t channels = 3);

  /// A constructor calls it once. When it does decides which weights a seed gives.
  /// A `tail_divisor` of 2 halves the channels after the last block that has a stride.
  void add_blocks(double drop_path, int64_t tail_divisor = 1);

  /// The map at a stride of 32. `tap` gets the last one at 16, inside the block that halves it.
  at::Tensor features(const at::Tensor& images, at::Tensor* tap = nullptr);

 private:
  Conv stem_;
  BatchNorm stem_norm_;
  Chain blocks_;
  const Module* last_halving_ = nullptr;
};

}  // namespace cairn
