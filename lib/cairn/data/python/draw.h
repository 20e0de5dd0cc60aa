#pragma once

#include <ATen/core/Tensor.h>

#include "cairn/data/dataset.h"

namespace cairn {

/// A few samples as a worker has just made them, in the worker's memory. Tasks read it as any other
/// dataset.
class Draw final : public Dataset {
 public:
  struct Contents {
    std::vector<int64_t> indices;  ///< In the dataset that it is drawn from.
    /// A batch for each field of tensors. Or else the images, in batches of those that are alike.
    std::vector<at::Tensor> tensors;
    /// For segmentation, a batch of one for each sample.
    std::vector<at::Tensor> masks;
    Json targets;
    /// The channels of the levels that images of bytes are to become, if they are to.
    std::optional<int64_t> channels;
    std::shared_ptr<const void> memory;
  };

  /// `source` must outlive it. `class_of` has the class for each of the dataset's own numbers.
  Draw(const Dataset& source, const std::vector<int64_t>& class_of, Contents contents);

  const Contents& contents() const { return contents_; }
  /// Returns the batch of the field of tensors with that name.
  const at::Tensor& batch_of(std::string_view name) const;

  int64_t size() const override { return std::ssize(contents_.indices); }
  FieldValue read(int64_t index, const Field& field) const override;
  /// Returns a hash of every bit.
  std::string fingerprint() const override;
  /// Returns a hash that another processor's rounding seldom changes.
  std::string coarse_fingerprint() const;
  std::string sample_origin(int64_t index) const override;

 private:
  /// Returns the batch that has the sample's image, and its row there.
  std::pair<const at::Tensor&, int64_t> find_image(int64_t index) const;

  const Dataset& source_;
  const std::vector<int64_t>& class_of_;
  Contents contents_;
};

/// Returns a target as a worker gives it, as a value of the field of `data` that has classes or
/// numbers. It refuses a number that is no class.
FieldValue read_target(const Json& target, const std::vector<int64_t>& class_of,
                       const Dataset& data, int64_t index);

/// Returns prepared levels from a tensor of channels x height x width, of floats on the host.
Image levels_of(const at::Tensor& planes);

}  // namespace cairn
