#include <iostream>

#include "cairn/checkpoint/run_folder.h"
#include "cairn/commands/commands.h"
#include "cairn/core/log.h"
#include "cairn/report/console.h"
#include "subcommands.h"

namespace cairn::app {

namespace {

std::string describe_evaluation(const Json& event, const EvalRequest& request) {
  const std::string deciding = find_checkpoint(standard_file_system(), request.path, kManifestName)
                                   .config()
                                   .train.best_metric.value_or("");
  std::string text = cat("step ", event.at("step"), ": ", describe_deciding_score(event, deciding),
                         " on ", counted(event.at("samples"), "sample"));
  for (const bool of_ema : {false, true}) {
    for (const std::string& line :
         wrap(describe_other_scores(event, deciding, of_ema), kPageColumns - 2)) {
      if (!line.empty()) text += "\n  " + line;
    }
  }
  return text + describe_classes(event);
}

}  // namespace

Subcommand add_eval(CLI::App& app) {
  struct Arguments {
    EvalRequest request;
    std::string path;
    std::optional<std::string> data;
    std::optional<std::string> coco;
    bool json = false;
  };
  const auto args = std::make_shared<Arguments>();
  CLI::App* parser = app.add_subcommand("eval", "Score a checkpoint's live and EMA weights");
  parser->add_option("path", args->path, "A run folder or a checkpoint")->required();
  parser->add_option("--data", args->data, "Other data than the run's validation set")
      ->type_name("DIR");
  add_overrides(*parser, args->request.overrides);
  parser->add_option("--coco", args->coco, "Write a detector's boxes as COCO's JSON of results")
      ->type_name("FILE");
  parser->add_flag("--json", args->json, "Print one JSON object");

  return {
      .parser = parser, .run = [args] {
        log::send_info_to_stderr();
        args->request.path = absolute_path(args->path);
        add_path_override(args->request.overrides, "data.val", args->data);
        if (args->data) {
          std::vector<std::string>& overrides = args->request.overrides;
          overrides.insert(overrides.begin(), {"data.val_images=null", "data.val_labels=null"});
          overrides.insert(overrides.end(), {"data.val_split=null", "data.fold=null"});
        }
        if (args->coco) args->request.coco_results = absolute_path(*args->coco);
        const Json event = evaluate(standard_file_system(), args->request);
        if (!event.is_null()) {
          std::cout << (args->json ? json_text(event) : describe_evaluation(event, args->request))
                    << '\n';
        }
        return ExitCode::kDone;
      }};
}

}  // namespace cairn::app
