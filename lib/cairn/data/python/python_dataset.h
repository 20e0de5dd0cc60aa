#pragma once

#include "cairn/data/python/probes.h"

namespace cairn {

/// A map-style dataset that a Python file defines. Unlike any other, it gives a sample that depends
/// on a seed, so the loader takes its samples through `draw`.
class PythonDataset final : public Dataset {
 public:
  /// `listing` is what `python_format().list` has returned.
  PythonDataset(const DatasetSource& source, const std::string& listing);

  /// Any thread may call it, and gets a worker of its own. The result must not outlive the dataset.
  Draw draw(std::span<const SampleRef> samples) const;
  /// Returns the sample with the seed that it has outside training.
  SampleRef unaugmented(int64_t index) const;
  /// Returns how many samples to draw at once. Named tensors are drawn as whole batches.
  int64_t samples_per_draw() const;

  /// Returns the greatest sizes that a sample's tensor of that field was seen to have.
  const std::vector<int64_t>& largest_sizes(size_t field) const {
    return probes_.largest.at(field);
  }
  /// Estimates the host memory of that many workers, with batches of that size.
  int64_t worker_bytes(int64_t workers, int64_t batch) const;

  int64_t size() const override { return size_; }
  /// The first time that it is asked for a label, it may have to load every sample.
  FieldValue read(int64_t index, const Field& field) const override;
  std::string fingerprint() const override;
  std::string sample_origin(int64_t index) const override;

 private:
  std::vector<Field> image_fields() const;
  Field target_field(const DatasetSource& source);
  ClassList choose_classes(const DatasetSource& source);
  const Json& all_targets() const;

  const DataConfig& config_;
  mutable Workers workers_;
  int64_t size_;
  int64_t seed_;
  int64_t threads_;
  Probes probes_;
  std::vector<int64_t> class_of_;
  mutable std::mutex targets_mutex_;
  mutable Json targets_;
};

/// Returns null for a dataset of another kind, or for none.
inline const PythonDataset* as_python(const Dataset* data) {
  return dynamic_cast<const PythonDataset*>(data);
}

}  // namespace cairn
