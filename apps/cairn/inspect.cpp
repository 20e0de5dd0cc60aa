#include <iomanip>
#include <iostream>

#include "cairn/checkpoint/run_folder.h"
#include "cairn/config/print.h"
#include "cairn/core/log.h"
#include "cairn/report/console.h"
#include "subcommands.h"

namespace cairn::app {
namespace {

void print_row(const std::string& label, const auto&... parts) {
  std::cout << std::left << std::setw(23) << log::printable(label) << log::printable(cat(parts...))
            << '\n';
}

void print_summary(const Checkpoint& checkpoint) {
  const Manifest& manifest = checkpoint.manifest;
  const Config config = checkpoint.config();
  const SavedProgress progress = manifest.progress();
  const Layout& layout = manifest.run.layout;
  const Json& scalars = manifest.scalars;

  print_row("checkpoint", checkpoint.folder, " (format ", manifest.format_version, ")");
  print_row("progress", "step ", manifest.step, " of ", progress.last_step, ", ",
            progress.epochs_done, " of ", config.total_epochs(), " epochs done");
  print_row("model", config.model.name, ", ", describe_input(config, manifest.run.classes.size()),
            ", ", config.train.precision);
  print_row("optimizer", config.optimizer.name, ", ", scalars.at("optimizer").at("updates"),
            " updates");
  if (scalars.contains("ema")) {
    print_row("ema", "decay ", json_or_null(config.ema.decay), ", ",
              scalars.at("ema").at("updates"), " updates");
  }
  if (scalars.contains("scaler")) print_row("scaler", "scale ", scalars.at("scaler").at("scale"));
  if (const auto& best = progress.best) {
    print_row("best", describe_score(best->metric, best->value), " at step ", best->step);
  }
  print_row("layout", counted(layout.ranks, "rank"), " on ", layout.hardware, ", ",
            counted(layout.threads, "thread"), ", micro-batch ", layout.micro_batch);
  print_row("build", layout.build);
  for (const auto& [name, file] : manifest.files) {
    print_row(name, "xxh3 ", file.xxh3, ", ", format_bytes(file.bytes));
  }
}

ExitCode inspect(const Path& path, bool as_json) {
  FileSystem& files = standard_file_system();
  const CheckpointLocation location = locate_checkpoint(files, path);
  const Checkpoint checkpoint = location.checkpoint ? open_checkpoint(files, *location.checkpoint)
                                                    : find_checkpoint(files, path);
  Json about = {{"path", checkpoint.folder.string()}, {"checksum", checkpoint.manifest.checksum}};
  about.update(Json(checkpoint.manifest));
  if (location.run_folder) about["run_steps"] = RunFolder(files, *location.run_folder).steps();
  if (as_json) {
    std::cout << json_text(about, 2) << '\n';
  } else {
    print_summary(checkpoint);
    if (location.run_folder) print_row("steps in this run", about.at("run_steps"));
  }
  return ExitCode::kDone;
}

}  // namespace

Subcommand add_inspect(CLI::App& app) {
  const auto path = std::make_shared<std::string>();
  CLI::App* parser = app.add_subcommand("inspect", "Show what a checkpoint holds");
  parser->add_option("path", *path, "A checkpoint, or a run folder for its newest intact one")
      ->required();
  const CLI::Option* json =
      parser->add_flag("--json")->description("Print the whole manifest as JSON");
  return {.parser = parser,
          .run = [path, json] { return inspect(absolute_path(*path), json->count() > 0); }};
}

}  // namespace cairn::app
