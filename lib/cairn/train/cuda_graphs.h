#pragma once

#include <functional>
#include <map>

#include "cairn/data/loader.h"

namespace cairn {

/// The graphs of a step: forward and backward passes for each size of batch, and the update. A
/// recording works on fixed tensors, so its inputs are copied into those.
class CudaGraphCache {
 public:
  /// Returns the loss's numbers, and leaves the gradients of the loss times `factor`.
  using Passes = std::function<at::Tensor(const Batch& batch, const at::Tensor& draws,
                                          const at::Tensor& factor)>;

  bool has(int64_t size) const { return recordings_.contains(size); }
  bool empty() const { return recordings_.empty(); }
  void clear() {
    recordings_.clear();
    update_ = nullptr;
  }

  /// It may run the passes, which changes the gradients and the buffers. `draws` is the length of
  /// what `Task::draw` returns, and `results` the most numbers that the passes return.
  void record(Device& device, const SampleSource& source, int64_t size, size_t draws,
              int64_t results, const Passes& passes);

  /// Returns the loss's numbers, which last until the next call.
  at::Tensor replay(const Batch& batch, std::vector<float> draws, double factor) const;

  bool has_update() const { return update_ != nullptr; }
  /// It may run the update.
  void record_update(Device& device, std::function<void()> update) {
    update_ = device.capture(std::move(update));
  }
  /// Returns false if none is recorded.
  bool replay_update() const;

 private:
  struct Recording {
    Batch batch;
    at::Tensor numbers;  ///< The draws, and then the factor.
    at::Tensor loss;
    std::function<void()> replay;
  };

  std::map<int64_t, Recording> recordings_;
  std::function<void()> update_;
};

}  // namespace cairn
