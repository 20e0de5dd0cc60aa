#pragma once

#include <mutex>

#include "cairn/core/findings.h"
#include "cairn/data/mapped_dataset.h"

// Checks on data that can be read, but probably not as its owner means it. They refuse what would
// make the result wrong unless a key confirms it, and warn of noise that any trainer takes as it
// is.
namespace cairn {

/// Either split may be absent. Samples are numbered through both, with those for training first.
struct AuditedData {
  FileSystem& files;
  const Config& config;
  Labels labels = Labels::kClass;
  const Dataset* train = nullptr;
  const Dataset* val = nullptr;
  /// Each thread calls it before it reads an image, as a loader thread binds the rank's device.
  std::function<void()> bind_thread = [] {};

  bool is_under_way = false;
  /// Whether some of the images that the source names are in neither split, on purpose.
  bool leaves_some_out = false;

  int64_t train_size() const { return train == nullptr ? 0 : train->size(); }
  int64_t size() const { return train_size() + (val == nullptr ? 0 : val->size()); }
  SamplePlace at(int64_t sample) const {
    const bool trains = sample < train_size();
    const Dataset* const data = trains ? train : val;
    if (data == nullptr) fail("the data has no sample ", sample);
    return {.data = data, .index = trains ? sample : sample - train_size()};
  }
};

/// Prints as the sample's origin, which is looked up only then.
std::ostream& operator<<(std::ostream& out, const SamplePlace& sample);

/// Makes every check. The pictures of a large dataset are only sampled, so that it takes a few
/// seconds.
void audit_data(const AuditedData& data);

/// Checks the classes, and the names of the files.
void audit_labels(const AuditedData& data);
void audit_files(const AuditedData& data);

/// A sample, and a hash of its image.
struct HashedSample {
  uint64_t hash = 0;
  int64_t sample = 0;
  auto operator<=>(const HashedSample&) const = default;
};

uint64_t hash_of_pixels(const Image& image);

/// Warns of images that are in both splits, or twice in one.
void audit_copies(const AuditedData& data, std::vector<HashedSample> hashes);

/// Looks at decoded images for pictures that were lost, and hashes them.
class PictureAudit {
 public:
  /// The data must outlive it.
  explicit PictureAudit(const AuditedData& data) : data_(data) {}

  /// Any thread may call it.
  void see(int64_t sample, const Image& image);

  /// Gives the warnings, and returns the hashes.
  std::vector<HashedSample> finish();

 private:
  const AuditedData& data_;
  std::mutex mutex_;
  std::vector<HashedSample> hashes_;
  std::vector<int64_t> blank_;
  std::vector<int64_t> banded_;
  std::vector<int64_t> deep_;
  int brightest_deep_ = 0;
  int brightest_ = 0;
};

}  // namespace cairn
