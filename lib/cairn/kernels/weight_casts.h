#pragma once

#include <ATen/core/Tensor.h>

#include <unordered_map>
#include <vector>

namespace cairn::kernels {

/// Rounds all of a model's convolution weights for mixed precision in one GPU kernel, where
/// autocast takes one for each weight and two for each gradient. The bits are autocast's.
class WeightCasts {
 public:
  /// The weights must be dense. It does nothing unless the GPU kernels are on for their device, and
  /// while the weights are away from where they are now, as when their averages stand in for them.
  explicit WeightCasts(const std::vector<at::Tensor>& weights);

  /// Makes the casts if this thread is under autocast. `lowered` finds them while it lives.
  class Scope {
   public:
    explicit Scope(const WeightCasts& casts);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

    at::Tensor find(const at::Tensor& weight) const;

   private:
    const WeightCasts& casts_;
    const Scope* outer_;
    at::Tensor values_;
  };

 private:
  std::unordered_map<const c10::TensorImpl*, int64_t> offsets_;
  int64_t length_ = 0;
  at::Tensor first_;
  const void* home_ = nullptr;  ///< Where `first_` has its values.
  at::Tensor spans_;
};

/// The weight's cast in this thread's innermost scope, or else the weight itself.
at::Tensor lowered(const at::Tensor& weight);

}  // namespace cairn::kernels
