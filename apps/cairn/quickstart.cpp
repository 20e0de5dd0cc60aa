#include "subcommands.h"

namespace cairn::app {

Subcommand add_quickstart(CLI::App& app) {
  const auto output = std::make_shared<std::string>("runs");
  CLI::App* parser = app.add_subcommand(
      "quickstart", "Train, stop and resume a small run, and compare it with an unbroken one");
  parser->add_option("--output", *output, "Where the two runs go; by default, runs")
      ->type_name("DIR");
  return {.parser = parser, .run = [output] {
            const Path program = own_program();
            quickstart(standard_file_system(), program,
                       program.parent_path().parent_path() / "share/cairn", absolute_path(*output));
            return ExitCode::kDone;
          }};
}

}  // namespace cairn::app
