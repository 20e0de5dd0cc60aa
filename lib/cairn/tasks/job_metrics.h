#pragma once

#include "cairn/data/python/python_process.h"
#include "cairn/formats/pt2_file.h"
#include "cairn/tasks/task.h"

namespace cairn {

/// The scores of `train.metrics`, which Python works out from a whole validation.
class JobMetrics {
 public:
  /// It refuses a metric that needs a tensor which the job lacks.
  JobMetrics(const Config& config, const JobDescription& job);

  const std::vector<Metric>& specs() const { return specs_; }

  /// Returns what the metrics need of a batch's inputs and outputs.
  std::string record(const NamedTensors& tensors) const;
  /// Returns their values for the records of all batches.
  std::vector<double> score(const std::vector<std::string>& records) const;

 private:
  std::vector<Metric> specs_;
  std::vector<std::pair<std::shared_ptr<PythonProcess>, std::string>> holders_;
  std::vector<std::string> needed_;
};

/// Returns a score whose direction follows from the words of its name, where those are the usual.
Metric metric_named(const std::string& name);

}  // namespace cairn
