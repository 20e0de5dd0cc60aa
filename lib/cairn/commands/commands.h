#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cairn/core/error.h"
#include "cairn/core/file_system.h"
#include "cairn/core/json.h"
#include "cairn/device/gpus.h"
#include "cairn/setup/requests.h"

// Cairn's subcommands as functions, for a program that does not use `run_program`.
//
// Each function blocks until its work is done, keeps no reference to its arguments, and throws
// `Error` for a failure. Each sets state of the whole process, such as the number of threads, so
// only one may run at a time. Each puts back the signal handlers that it found.
namespace cairn {

/// Runs `cairn train`. Every rank calls it, with the same request. Returns `kDone`, or
/// `kInterrupted` if a signal or the time limit stopped the run.
ExitCode train(FileSystem& files, const TrainRequest& request, Gpus& gpus = system_gpus());

/// Runs `cairn eval`. Every rank calls it, with the same request. Returns the `eval` event on rank
/// 0, and null on the other ranks.
Json evaluate(FileSystem& files, const EvalRequest& request, Gpus& gpus = system_gpus());

/// The arguments of `cairn init`.
struct InitRequest {
  /// A folder, a table or a data.yaml, as the config is to name it.
  std::string data;
  Path output;
  /// Assignments of the form `key.path=value`, which win over what it would choose.
  std::vector<std::string> overrides;
};

/// Writes a config that suits the data, and beside it a schema for editors. It refuses to replace a
/// config.
void init_config(FileSystem& files, const InitRequest& request);

/// The arguments of `cairn plan`.
struct PlanRequest : ConfigSource {
  int nodes = 1;
  int processes_per_node = 1;
};

/// What `cairn plan` prints with `--json`, and without it.
struct PlanReport {
  Json json;
  std::string text;
};

/// Predicts the memory of the busiest rank. One process plans for all ranks.
PlanReport plan(FileSystem& files, const PlanRequest& request, Gpus& gpus = system_gpus());

/// Prints what is known of the host and of each rank's device, and tests the all-reduce. Every rank
/// calls it.
void doctor(FileSystem& files, const ConfigSource& source, Gpus& gpus = system_gpus());

// The remaining functions are for a single process.

/// Trains a small model on `ranks` ranks of this machine, once unbroken and once stopped and
/// resumed, and prints whether the bits match. It throws if they do not. The ranks are new
/// processes of `program`, and take the config's devices, precision and backend.
void test_resuming(FileSystem& files, const ConfigSource& source, const Path& program, int ranks,
                   Gpus& gpus = system_gpus());

/// Trains the quickstart's run twice on two ranks, once unbroken and once stopped and resumed, in a
/// new folder within `folder`. It throws unless both end with the same bits and a good score. The
/// ranks are new processes of `program`, and `shared` has the folders `configs` and `data`.
void quickstart(FileSystem& files, const Path& program, const Path& shared, const Path& folder,
                Gpus& gpus = system_gpus());

/// Compares each of Cairn's GPU kernels with ATen on the first GPU, and prints the times of both.
/// It throws if any disagrees, and does nothing without a GPU.
void test_kernels(FileSystem& files, const ConfigSource& source, Gpus& gpus = system_gpus());

/// The arguments of `cairn replay`.
struct ReplayRequest {
  Path run;
  /// The step of a kept checkpoint, or 0. The default is the last such step before `to`.
  std::optional<int64_t> from;
  /// The default is the step of the next checkpoint after `from`, or of the newest.
  std::optional<int64_t> to;
  /// The default is the number that the run had.
  std::optional<int> ranks;
  std::vector<std::string> overrides;
};

/// Trains those steps again in a temporary folder, with new processes of `program`, and prints what
/// it has compared. It throws with exit code 1, and names the first step, if anything differs.
void replay(FileSystem& files, const ReplayRequest& request, const Path& program);

/// Returns the run folders within a folder that is no run itself, and otherwise the path alone.
std::vector<Path> runs_at(FileSystem& files, const Path& path);

/// Returns what `cairn status --json` prints for a run folder.
Json run_status(FileSystem& files, const Path& run);

/// Writes one HTML page about the runs, which needs no network.
void write_report(FileSystem& files, const std::vector<Path>& runs, const Path& output);

/// The arguments of `cairn lr-find`.
struct LrFindRequest : ConfigSource {
  double start = 1e-7;
  double end = 10;
  int64_t steps = 100;
  std::optional<Path> plot;  ///< An HTML page.
};

/// Trains from the start with a rising learning rate until the loss explodes, and saves nothing.
/// Returns the `lr`, the `loss` and the `smooth_loss` of each step, and the `suggestion`.
Json find_lr(FileSystem& files, const LrFindRequest& request, Gpus& gpus = system_gpus());

/// The arguments of `cairn import`.
struct ImportRequest : ConfigSource {
  Path path;  ///< A checkpoint of timm's. The config file and the overrides win over its arguments.
  /// The arguments that Cairn lacks and is to go on without, such as "sync_bn".
  // NOLINTNEXTLINE(readability-redundant-member-init): it may be left out
  std::vector<std::string> without = {};
};

/// Writes a run folder that continues a checkpoint of timm's. For timm's args.yaml it writes only a
/// config: `output` itself if that is a YAML file's name, and otherwise config.yaml within it.
void import_checkpoint(FileSystem& files, const ImportRequest& request);

/// The arguments of `cairn export`.
struct ExportRequest {
  std::string source;  ///< A run folder, a checkpoint, an exported folder or a hub name.
  Path output;
  /// Whether to take the EMA or the live weights. By default a run's `best` gives those that earned
  /// that place, and any other source its live weights.
  std::optional<bool> ema = std::nullopt;
  // NOLINTNEXTLINE(readability-redundant-member-init): it may be left out
  std::vector<std::string> overrides = {};
};

/// Writes a model's weights in the format that the output's name asks for. For ONNX it starts
/// Python.
void export_weights(FileSystem& files, const ExportRequest& request);

/// The arguments of `cairn predict`.
struct PredictRequest {
  std::string source;        ///< A run folder, a checkpoint, an exported folder or a hub name.
  std::vector<Path> images;  ///< Image files, folders, HDF5 frames or Python datasets.
  std::vector<std::string> overrides;
  int64_t top = 5;
  std::optional<bool> ema = std::nullopt;            ///< As for an export.
  std::optional<double> least_score = std::nullopt;  ///< The lowest score of a box to report.
  /// Whether a detector's pictures and an autoencoder's latents are written, and where.
  bool writes_files = false;
  std::optional<Path> output = std::nullopt;
  bool embeddings =
      false;  ///< Whether to give what the model's last layer gets, in place of its answer.
};

/// Calls `use` on this thread for each image, with an object and with the lines that `cairn
/// predict` prints. The object has the image's `path`, and either the task's answer or an `error`.
void predict(FileSystem& files, const PredictRequest& request,
             const std::function<void(const Json&, const std::string&)>& use,
             Gpus& gpus = system_gpus());

/// Decodes every image. Returns an object for each of `train` and `val`. It has the number of
/// `samples`, the number of decodable images in each of the `classes`, an error for each `bad`
/// image, how many of those have `bad_labels`, and whether the data is from `python`. It logs the
/// warnings that training would.
Json check_data(FileSystem& files, const ConfigSource& source);

/// The arguments of `cairn data pack`.
struct PackRequest : ConfigSource {
  Path output;
  /// The default makes shards of about 256 MiB.
  std::optional<int64_t> shard_samples;
  bool keeps_order = false;  ///< Or else the samples are shuffled by `seed`.
};

/// Writes `data.train` as tar shards, with the names of its classes in classes.txt.
void pack_data(FileSystem& files, const PackRequest& request);

/// Runs the loader alone for about that many seconds, and returns its samples per second.
double time_loader(FileSystem& files, const ConfigSource& source, double seconds);

/// Writes the first `count` samples that a run would train on, as a PNG.
void preview_data(FileSystem& files, const ConfigSource& source, int64_t count, const Path& output);

}  // namespace cairn
