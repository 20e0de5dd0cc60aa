#include <iostream>

#include "cairn/core/file_parts.h"
#include "cairn/report/metrics_log.h"
#include "subcommands.h"

namespace cairn::app {

Subcommand add_metrics(CLI::App& app) {
  const auto path = std::make_shared<std::string>();
  CLI::App* parser =
      app.add_subcommand("metrics", "Print a run's metrics.jsonl, from a disk or a bucket");
  parser->add_option("run", *path, "A run folder")->required();
  return {.parser = parser, .run = [path] {
            FileSystem& files = standard_file_system();
            const Path log = absolute_path(*path) / kMetricsName;
            if (!files.is_file(log)) {
              refuse(*path, " is not a run folder: it has no ", kMetricsName);
            }
            // A run that is training, or was killed, may be in the middle of its last line.
            std::string unfinished;
            const auto file = open_parts(files, log);
            for_each_block(*file, file->size(), [&unfinished](std::string_view block) {
              unfinished += block;
              const size_t whole = unfinished.rfind('\n') + 1;
              std::cout << unfinished.substr(0, whole);
              unfinished.erase(0, whole);
            });
            return ExitCode::kDone;
          }};
}

}  // namespace cairn::app
