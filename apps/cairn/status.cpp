#include <iostream>

#include "cairn/core/log.h"
#include "cairn/report/console.h"
#include "cairn/setup/load_config.h"
#include "subcommands.h"

namespace cairn::app {
namespace {

std::string describe_status(const std::string& run, const Json& status) {
  const auto state = status.at("state").get<std::string>();
  std::string text =
      cat(run, ": ", state, ", step ", status.at("step"), " of ", status.at("last_step"));
  if (state == "lost" || state == "failed") {
    text += status.at("saved_step").is_null() ? ", not saved"
                                              : cat(", saved at ", status.at("saved_step"));
  }
  if (status.at("samples_per_s").is_number()) {
    text += cat(", ", fixed(status.at("samples_per_s"), 0), " samples/s");
  }
  if (status.at("seconds_left").is_number() && state != "finished") {
    text += cat(", ", format_duration(status.at("seconds_left")), " left");
  }
  if (const Json& best = status.at("best"); !best.is_null()) {
    text += cat(", best ", describe_score(best.at("metric"), best.at("value")), " at step ",
                best.at("step"));
  }
  text = log::printable(text);
  if (const int columns = log::terminal_columns(); columns > 2) {
    text = join(wrap(text, static_cast<size_t>(columns - 2)), "\n  ");
  }
  if (status.at("error").is_string()) {
    text += "\n  last error: " + log::printable(status.at("error").get<std::string>());
  }
  return text;
}

}  // namespace

Subcommand add_status(CLI::App& app) {
  const auto runs = std::make_shared<std::vector<std::string>>();
  CLI::App* parser = app.add_subcommand(
      "status", "Say whether runs are running, stopped, lost, failed or finished");
  parser->add_option("runs", *runs, "Run folders or folders of runs, on a disk or in a bucket");
  const auto source = std::make_shared<ConfigSource>();
  add_config(*parser, *source);
  const CLI::Option* json = parser->add_flag("--json")->description("Print one JSON object a line");
  return {
      .parser = parser, .run = [runs, source, json] {
        if (source->config_file || !source->overrides.empty()) {
          runs->push_back(read_given_config(standard_file_system(), *source).output);
        }
        if (runs->empty()) {
          refuse("name a run folder, or with -c the config whose output it is");
        }
        ExitCode code = ExitCode::kDone;
        for (const std::string& given : *runs) {
          try {
            for (const Path& run : runs_at(standard_file_system(), absolute_path(given))) {
              const Json status = run_status(standard_file_system(), run);
              const Path shown = run == absolute_path(given) ? Path(given) : given / run.filename();
              std::cout << (json->count() > 0 ? json_text(status) : describe_status(shown, status))
                        << '\n';
            }
          } catch (const Error& error) {
            log::write(log::Level::kError, error.what());
            code = error.code();
          }
        }
        return code;
      }};
}

}  // namespace cairn::app
