#include <iostream>

#include "cairn/core/log.h"
#include "subcommands.h"

namespace cairn::app {

Subcommand add_init(CLI::App& app) {
  const auto request = std::make_shared<InitRequest>();
  const auto output = std::make_shared<std::string>("cairn.yaml");
  CLI::App* parser =
      app.add_subcommand("init", "Look at a dataset, and write a config that suits it");
  parser->add_option("data", request->data, "A folder, a table or a data.yaml")->required();
  parser->add_option("-o,--output", *output, "The config")
      ->type_name("FILE")
      ->capture_default_str();
  add_overrides(*parser, request->overrides);
  return {.parser = parser, .run = [request, output] {
            request->output = absolute_path(*output);
            init_config(standard_file_system(), *request);
            const bool has_several = system_gpus().survey().count > 1;
            std::cout << log::printable(
                cat("Wrote ", *output, ". This starts the run, and later continues it:\n  cairn ",
                    has_several ? "run --nproc-per-node gpu " : "", "train ", for_shell(*output),
                    " --resume\n"),
                /*keeps_lines=*/true);
            return ExitCode::kDone;
          }};
}

}  // namespace cairn::app
