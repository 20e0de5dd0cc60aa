#include <iostream>

#include "cairn/checkpoint/run_folder.h"
#include "cairn/core/log.h"
#include "cairn/models/model_file.h"
#include "cairn/report/metrics_log.h"
#include "cairn/report/status_file.h"
#include "subcommands.h"

namespace cairn::app {
namespace {

std::string find_damage_in_metrics(FileSystem& files, const Path& run, const Checkpoint& newest) {
  // A run that began at this very checkpoint, as by an import, may have no steps of its own.
  const Json status = read_status(files, run);
  const bool has_trained =
      !status.is_null() && status.at("starts").front().value("step", Json()) < newest.step();
  return find_damage_in_log(files, run / kMetricsName, has_trained ? newest.step() : 0);
}

ExitCode verify(const Path& path) {
  FileSystem& files = standard_file_system();
  const CheckpointLocation location = locate_checkpoint(files, path);
  std::vector<Path> folders;
  if (location.checkpoint) {
    folders.push_back(*location.checkpoint);
  } else {
    const RunFolder run(files, location.run_folder.value_or(path));
    for (const int64_t step : run.steps()) folders.push_back(run.checkpoint_path(step));
  }
  if (folders.empty()) refuse(path, " has no checkpoint yet");

  int64_t damaged = 0;
  const auto report = [&damaged](const std::string& damage) {
    if (damage.empty()) return;
    std::cout << "DAMAGED  " << log::printable(damage) << '\n';
    ++damaged;
  };
  std::optional<Checkpoint> newest;
  for (const Path& folder : folders) {
    try {
      newest = open_verified_checkpoint(files, folder);
      newest->download.reset();
      std::cout << "intact   " << log::printable(folder.string()) << '\n';
    } catch (const DamageError& damage) {
      report(damage.what());
    }
  }
  const int64_t damaged_checkpoints = damaged;
  if (newest && location.run_folder) {
    report(find_damage_in_model_file(files, newest->config(), *location.run_folder));
  }
  if (newest && !location.checkpoint) {
    report(find_damage_in_metrics(files, location.run_folder.value_or(path), *newest));
  }
  std::cout.flush();
  if (damaged > 0) {
    fail("found damage in ", damaged_checkpoints, " of ",
         counted(std::ssize(folders), "checkpoint"),
         damaged > damaged_checkpoints ? ", and in the run's other files" : "");
  }
  return ExitCode::kDone;
}

}  // namespace

Subcommand add_verify(CLI::App& app) {
  const auto path = std::make_shared<std::string>();
  CLI::App* parser = app.add_subcommand("verify", "Check every byte against its checksum");
  parser->add_option("path", *path, "A checkpoint, or a run folder for all of its checkpoints")
      ->required();
  return {.parser = parser, .run = [path] { return verify(absolute_path(*path)); }};
}

}  // namespace cairn::app
