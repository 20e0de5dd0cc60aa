#include "cairn/launch/launcher.h"
#include "cairn/launch/placement.h"
#include "subcommands.h"

namespace cairn::app {

Subcommand add_doctor(CLI::App& app) {
  const auto source = std::make_shared<ConfigSource>();
  CLI::App* parser =
      app.add_subcommand("doctor", "Check the build, the devices and the all-reduce");
  add_config(*parser, *source);

  return {.parser = parser, .run = [source] {
            if (placement_from_environment().launched) {
              doctor(local_file_system(), *source);
              return ExitCode::kDone;
            }
            // A self-test needs ranks: one for each GPU, or two on the CPU.
            std::vector<std::string> command{own_program(), "doctor"};
            if (source->config_file) command.insert(command.end(), {"-c", *source->config_file});
            for (const std::string& word : source->overrides) {
              command.insert(command.end(), {"--set", word});
            }
            LaunchOptions options;
            const int gpus = system_gpus().survey().count;
            options.processes_per_node = gpus > 0 ? gpus : 2;
            return launch(options, command);
          }};
}

}  // namespace cairn::app
