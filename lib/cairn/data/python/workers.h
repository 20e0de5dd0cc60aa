#pragma once

#include "cairn/data/python/draw.h"
#include "cairn/data/python/python_process.h"
#include "cairn/data/sampler.h"

namespace cairn {

/// The processes that make a Python dataset's samples: one that holds the dataset, and a fork of it
/// for each thread that draws at the same time. It is thread-safe.
class Workers {
 public:
  /// With `apart`, they share no process with any others.
  Workers(const DatasetSource& source, bool apart);

  /// The dataset's `size`, its `classes` and the hashes of its `tables`.
  const Json& description() const { return description_; }
  const std::string& name() const { return name_; }

  /// The samples' keys seed the generators. The result keeps its worker from others while it lives,
  /// and must not outlive this object.
  Draw::Contents draw(std::span<const SampleRef> samples);

  /// Asks the process that holds the dataset.
  Json ask_holder(const Json& request) { return holder_->ask(request); }
  /// Asks a worker.
  Json ask(const Json& request) { return lease()->ask(request); }
  /// Ends the idle workers, so that the next has drawn nothing yet.
  void renew();

 private:
  std::shared_ptr<PythonProcess> lease();

  std::string name_;
  double timeout_s_;
  std::vector<at::ScalarType> types_;  ///< Those of the named tensors.
  std::shared_ptr<PythonProcess> holder_;
  Json description_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<PythonProcess>> idle_;
};

}  // namespace cairn
