#include "cairn/commands/commands.h"
#include "subcommands.h"

namespace cairn::app {

Subcommand add_train(CLI::App& app) {
  struct Arguments {
    TrainRequest request;

    std::optional<std::string> output;
    std::string resume_from;
  };
  const auto args = std::make_shared<Arguments>();
  CLI::App* parser = app.add_subcommand("train", "Train a model, or continue a run");
  add_config(*parser, args->request);
  parser->add_option("--output", args->output, "The run folder")->type_name("DIR");
  const CLI::Option* resume =
      parser
          ->add_option("--resume", args->resume_from,
                       "Continue from the newest intact checkpoint of the output folder, or from "
                       "this run folder or checkpoint")
          ->type_name("[PATH]")
          ->expected(0, 1);
  parser->add_flag("--allow-changes", args->request.allow_changes,
                   "Resume although the config or the data differs from the checkpoint's");
  parser
      ->add_option("--stop-at-step", args->request.stop_at_step,
                   "Save after this optimizer step and exit; the schedule stays as it is")
      ->type_name("N");

  parser->add_flag("--profile", args->request.profile,
                   "Write five steps to trace.json in the run folder, as a Chrome trace");

  return {.parser = parser, .run = [args, resume] {
            TrainRequest& request = args->request;
            if (request.stop_at_step && *request.stop_at_step < 1) {
              refuse("--stop-at-step must be at least 1, since steps count from 1");
            }

            add_path_override(request.overrides, "output", args->output);
            request.resume = resume->count() > 0;
            // In `--resume run.yaml`, the flag has taken the config for its path.
            const Path extension = Path(args->resume_from).extension();
            if (!request.config_file && (extension == ".yaml" || extension == ".yml") &&
                standard_file_system().is_file(absolute_path(args->resume_from))) {
              request.config_file = std::exchange(args->resume_from, "");
            }
            if (!args->resume_from.empty()) request.resume_from = absolute_path(args->resume_from);
            return train(standard_file_system(), request);
          }};
}

}  // namespace cairn::app
