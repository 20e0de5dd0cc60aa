#pragma once

#include "cairn/report/metric_sink.h"

namespace cairn {

/// Returns a sink for the server in MLFLOW_TRACKING_URI, or null without `log.mlflow_experiment`.
/// A thread of its own talks to the server, so training never waits for that.
std::unique_ptr<MetricSink> make_mlflow_sink(const SinkContext& context);

}  // namespace cairn
