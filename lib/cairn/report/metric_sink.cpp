#include "cairn/report/metric_sink.h"

#include "cairn/config/print.h"
#include "cairn/report/console.h"
#include "cairn/report/metrics_log.h"
#include "cairn/report/mlflow.h"
#include "cairn/report/tensorboard.h"

namespace cairn {
namespace {

std::unique_ptr<MetricSink> make_metrics_log(const SinkContext& context) {
  return std::make_unique<MetricsLog>(context.files, context.folder / kMetricsName, context.step,
                                      context.repeats_validation ? "eval" : "", context.can_append);
}

std::unique_ptr<MetricSink> make_tensorboard_log(const SinkContext& context) {
  if (!context.config.log.tensorboard) return nullptr;
  auto log = std::make_unique<TensorBoardLog>(context.files, context.folder / kTensorBoardName,
                                              context.step, context.repeats_validation,
                                              context.can_append);
  log->write_config(context.step, config_to_yaml(context.config));
  return log;
}

std::unique_ptr<MetricSink> make_console(const SinkContext& context) {
  return std::make_unique<Console>(
      Console::Extent{.epochs = context.config.total_epochs(),
                      .last_step = context.last_step,
                      .steps_per_line = context.config.log.every_steps});
}

std::vector<MetricSinkFactory>& sink_factories() {
  static std::vector<MetricSinkFactory> all{make_console, make_mlflow_sink};
  return all;
}

}  // namespace

void register_metric_sink(MetricSinkFactory factory) {
  sink_factories().push_back(std::move(factory));
}

std::vector<std::unique_ptr<MetricSink>> make_file_sinks(const SinkContext& context) {
  std::vector<std::unique_ptr<MetricSink>> sinks;
  sinks.push_back(make_metrics_log(context));
  if (auto sink = make_tensorboard_log(context)) sinks.push_back(std::move(sink));
  return sinks;
}

std::vector<std::unique_ptr<MetricSink>> make_metric_sinks(const SinkContext& context) {
  std::vector<std::unique_ptr<MetricSink>> sinks = make_file_sinks(context);
  for (const MetricSinkFactory& make : sink_factories()) {
    if (auto sink = make(context)) sinks.push_back(std::move(sink));
  }
  return sinks;
}

}  // namespace cairn
