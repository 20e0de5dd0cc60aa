// The part of `cairn doctor` that stops and resumes a run.
#include <iostream>

#include "cairn/checkpoint/run_folder.h"
#include "cairn/commands/commands.h"
#include "cairn/config/reader.h"
#include "cairn/core/random.h"
#include "cairn/core/temporary_files.h"
#include "cairn/launch/launcher.h"

namespace cairn {
namespace {

constexpr int kTestSteps = 6;
constexpr int kTestStop = 2;
constexpr int kTestMicroBatch = 8;

/// Random bytes below `limit`, as an IDX file of that shape.
std::string random_idx(const std::vector<int>& sizes, int limit, Random& random) {
  std::string bytes{0, 0, 8, static_cast<char>(sizes.size())};
  int64_t count = 1;
  for (const int size : sizes) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
    count *= size;
  }
  while (count-- > 0) bytes += static_cast<char>(random.below(limit));
  return bytes;
}

/// A run of two epochs with BatchNorm, dropout and an EMA, on the devices that `given` names.
Json small_run(const Config& given, const std::string& train, const std::string& val,
               int global_batch) {
  const Json all = config_to_json(given);
  Json run = {
      {"model", {{"name", "smallnet"}, {"width", 16}, {"dropout", 0.2}}},
      {"data", {{"train", train}, {"val", val}}},
      {"train", {{"epochs", 2}, {"global_batch", global_batch}, {"micro_batch", kTestMicroBatch}}},
      {"optimizer", {{"name", "adamw"}}},
      {"ema", {{"decay", 0.9}}},
      {"scaler", {{"initial_scale", 256}}}};
  for (const char* key :
       {"/device", "/device_map", "/threads", "/dist", "/train/precision", "/train/tf32",
        "/train/deterministic", "/train/own_kernels", "/train/gpu_kernels", "/train/cuda_graphs",
        "/train/reproducible", "/checkpoint/pinned"}) {
    run[Json::json_pointer(key)] = all.at(Json::json_pointer(key));
  }
  return run;
}

}  // namespace

void test_resuming(FileSystem& files, const ConfigSource& source, const Path& program, int ranks,
                   Gpus& gpus) {
  Config config = source.config_file ? read_config(files, *source.config_file) : Config();
  apply_overrides(config, source.overrides);
  if (config.device == "auto") config.device = gpus.survey().count > 0 ? "cuda" : "cpu";

  const TemporaryFolder temporary("cairn-doctor-");
  const Path& folder = temporary.path();
  const int global_batch = 2 * kTestMicroBatch * ranks;
  const int images = global_batch * kTestSteps / 2;
  Random random(1);
  const auto write_split = [&](const char* name) {
    Path data = folder / cat(name, "-images-idx3-ubyte");
    write_file(files, data, random_idx({images, 28, 28}, 256, random));
    write_file(files, folder / cat(name, "-labels-idx1-ubyte"), random_idx({images}, 4, random));
    return data;
  };
  const Path train = write_split("train");
  const Path val = write_split("val");
  write_file(files, folder / "run.yaml", json_text(small_run(config, train, val, global_batch)));

  LaunchOptions options;
  options.processes_per_node = ranks;
  options.standalone = options.hides_output = true;
  const auto train_until = [&](const char* run, int step) {
    if (launch(options, {program, "train", "-c", folder / "run.yaml", "--output", folder / run,
                         "--resume", "--stop-at-step", cat(step)}) != ExitCode::kDone) {
      throw Error(ExitCode::kInterrupted, "the test of resuming was interrupted");
    }
    return open_verified_checkpoint(files, RunFolder(files, folder / run).checkpoint_path(step))
        .manifest;
  };
  const Manifest unbroken = train_until("unbroken", kTestSteps);
  train_until("resumed", kTestStop);
  const Manifest resumed = train_until("resumed", kTestSteps);

  const std::string what =
      cat("a run on ", counted(ranks, "rank"), " (", unbroken.run.layout.device, ", ",
          config.train.precision, ") that was stopped at step ", kTestStop, " of ", kTestSteps);
  if (unbroken.scalars.at("optimizer").at("updates") == 0) {
    fail("resume: no step of the test's run was finite, so the device computes wrongly");
  }
  if (resumed.files != unbroken.files) {
    fail("resume: the bits DIFFER between an unbroken run and ", what,
         config.train.deterministic ? "" : "; train.deterministic is false");
  }
  std::cout << "resume: the bits match between an unbroken run and " << what << '\n';
}

}  // namespace cairn
