#include "subcommands.h"

namespace cairn::app {

Subcommand add_report(CLI::App& app) {
  const auto runs = std::make_shared<std::vector<std::string>>();
  const auto output = std::make_shared<std::string>("report.html");
  CLI::App* parser =
      app.add_subcommand("report", "Write one HTML page about a run, or to compare runs");
  parser->add_option("runs", *runs, "Run folders, or folders of runs")->required();
  parser->add_option("-o,--output", *output, "The page")->type_name("FILE")->capture_default_str();
  return {.parser = parser, .run = [runs, output] {
            std::vector<Path> paths;
            for (const std::string& given : *runs) {
              std::ranges::copy(runs_at(standard_file_system(), absolute_path(given)),
                                std::back_inserter(paths));
            }
            write_report(standard_file_system(), paths, page_path(*output));
            return ExitCode::kDone;
          }};
}

}  // namespace cairn::app
