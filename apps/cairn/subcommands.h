#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <string>
#include <vector>

#include "cairn/core/error.h"

namespace cairn::app {

struct Subcommand {
  CLI::App* parser;
  /// Call it after parsing.
  std::function<ExitCode()> run;
};

Subcommand add_train(CLI::App& app);
Subcommand add_run(CLI::App& app);
Subcommand add_eval(CLI::App& app);
Subcommand add_inspect(CLI::App& app);
Subcommand add_verify(CLI::App& app);
Subcommand add_keys(CLI::App& app);

/// Adds `--set`. Each use takes one word, exactly as typed.
inline void add_overrides(CLI::App& parser, std::vector<std::string>& overrides) {
  parser.add_option("--set", overrides, "Override a config key; may be repeated")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

}  // namespace cairn::app
