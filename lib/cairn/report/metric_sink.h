#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "cairn/config/config.h"
#include "cairn/core/file_system.h"

namespace cairn {

/// A destination for a run's events, as metrics.jsonl, TensorBoard and the console are.
///
/// Sinks exist on rank 0 only, from the start of a process to its end. They cannot affect the
/// weights. An exception from `write` fails the run, and an `Error` from `sync` fails that save.
class MetricSink {
 public:
  virtual ~MetricSink() = default;

  /// Called on the training thread with each event, exactly as metrics.jsonl has it. Every event
  /// has the fields `event` and `step`. Training waits until it returns.
  virtual void write(const Json& event) = 0;

  /// Called before a checkpoint is committed. A sink that must not lose the steps of a checkpoint
  /// to a power cut makes its earlier writes durable here. The call may come from another thread,
  /// at the same time as a call of `write`.
  virtual void sync() {}

  /// Called on the training thread with a PNG file that shows the validation of that step. The
  /// `name` is "examples" or "mistakes".
  virtual void write_picture(int64_t /*step*/, const std::string& /*name*/,
                             const std::string& /*png*/) {}

  /// Called on the training thread after the last event, unless the process is killed. `state` is
  /// "finished", "stopped" or "failed". It must not throw.
  virtual void end(const std::string& /*state*/) {}
};

/// Where a start of the run begins. The references outlive the sink.
struct SinkContext {
  FileSystem& files;
  const Config& config;
  /// The run folder, which exists.
  Path folder;
  /// The step that was restored, or 0 in a new run. An earlier start may have written events of
  /// later steps before it was killed. Those steps are made again, so a sink that is to have each
  /// step once drops what it has of them.
  int64_t step = 0;
  /// Whether the `eval` event of `step` itself is also made again.
  bool repeats_validation = false;
  /// The step with which the last epoch ends.
  int64_t last_step = 0;
  /// False on a mount where a file cannot grow once it has been synced or closed.
  bool can_append = true;
  /// A name that all starts of the run share, and that no other run has.
  std::string run_id = {};  // NOLINT(readability-redundant-member-init): it may be left out
};

/// Returns a new sink, which Cairn owns, or null if the config does not want one.
using MetricSinkFactory = std::function<std::unique_ptr<MetricSink>(const SinkContext& context)>;

/// Adds a sink to every run of this program. Call it before any command runs; it is not
/// thread-safe.
void register_metric_sink(MetricSinkFactory factory);

/// Returns the built-in sinks and then the registered ones, as far as the config wants them.
std::vector<std::unique_ptr<MetricSink>> make_metric_sinks(const SinkContext& context);

/// Returns only the built-in sinks that write to the run folder.
std::vector<std::unique_ptr<MetricSink>> make_file_sinks(const SinkContext& context);

}  // namespace cairn
