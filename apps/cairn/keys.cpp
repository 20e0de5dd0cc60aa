#include <iostream>

#include "cairn/config/print.h"
#include "subcommands.h"

namespace cairn::app {

Subcommand add_keys(CLI::App& app) {
  return {.parser = app.add_subcommand("keys", "List every config key, as a Markdown table"),
          .run = [] {
            std::cout << key_reference();
            return ExitCode::kDone;
          }};
}

}  // namespace cairn::app
