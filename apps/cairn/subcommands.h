#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <string>
#include <vector>

#include "cairn/commands/commands.h"
#include "cairn/config/config.h"
#include "cairn/launch/launcher.h"

namespace cairn::app {

inline constexpr int kMaxRanksPerNode = 1024;
inline constexpr int kMaxNodes = 100'000;
/// The width to which a command's result is wrapped.
inline constexpr size_t kPageColumns = 80;

struct Subcommand {
  CLI::App* parser;
  /// Call it after parsing.
  std::function<ExitCode()> run;
};

Subcommand add_init(CLI::App& app);
Subcommand add_train(CLI::App& app);
Subcommand add_run(CLI::App& app);
Subcommand add_eval(CLI::App& app);
Subcommand add_predict(CLI::App& app);
Subcommand add_import(CLI::App& app);
Subcommand add_export(CLI::App& app);
Subcommand add_data(CLI::App& app);
Subcommand add_inspect(CLI::App& app);
Subcommand add_verify(CLI::App& app);
Subcommand add_replay(CLI::App& app);
Subcommand add_plan(CLI::App& app);
Subcommand add_doctor(CLI::App& app);
Subcommand add_keys(CLI::App& app);
Subcommand add_status(CLI::App& app);
Subcommand add_report(CLI::App& app);
Subcommand add_lr_find(CLI::App& app);
Subcommand add_metrics(CLI::App& app);
Subcommand add_quickstart(CLI::App& app);
Subcommand add_completion(CLI::App& app);

/// Launches `command`, which is this program and `doctor` with its flags, and then tests resuming
/// on as many ranks of this node.
ExitCode launch_doctor(const LaunchOptions& options, const std::vector<std::string>& command);

/// Adds `--set`. Each use takes one word, exactly as typed.
inline void add_overrides(CLI::App& parser, std::vector<std::string>& overrides) {
  parser.add_option("--set", overrides, "Override a config key; may be repeated")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

/// Adds `-c` and `--set`. A command without other arguments takes the file without `-c` too.
inline void add_config(CLI::App& parser, ConfigSource& source) {
  const bool has_arguments =
      !parser.get_options([](const CLI::Option* option) { return option->get_positional(); })
           .empty();
  const auto take = [&source](const std::string& path) { source.config_file = path; };
  parser
      .add_option_function<std::string>(has_arguments ? "-c,--config" : "-c,--config,config", take,
                                        "The YAML config")
      ->type_name("FILE");
  add_overrides(parser, source.overrides);
}

/// Adds `--ema` and `--no-ema`.
inline void add_choice_of_weights(CLI::App& parser, std::optional<bool>& ema) {
  CLI::Option* average = parser.add_flag_callback(
      "--ema", [&ema] { ema = true; }, "Take the moving average of the weights");
  parser
      .add_flag_callback(
          "--no-ema", [&ema] { ema = false; },
          "Take the live weights, even where the EMA earned `best`")
      ->excludes(average);
}

/// For a flag that stands for a key, and wins over `--set`.
inline void add_path_override(std::vector<std::string>& overrides, const char* key,
                              const std::optional<std::string>& path) {
  if (path) overrides.push_back(cat(key, "=", absolute_path(*path)));
}

/// A hub name as it is, and a path made absolute.
inline std::string model_source(const std::string& text) {
  return is_hub_name(text) ? text : absolute_path(text).string();
}

inline Path page_path(const std::string& text) {
  const std::string extension = lowercase(Path(text).extension().string());
  if (extension != ".html" && extension != ".htm") {
    refuse("-o is ", text, ", but must end in .html");
  }
  return absolute_path(text);
}

inline std::string own_program() {
  return local_file_system().resolve("/proc/self/exe");
}

}  // namespace cairn::app
