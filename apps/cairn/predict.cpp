#include <iostream>

#include "cairn/core/log.h"
#include "subcommands.h"

namespace cairn::app {

Subcommand add_predict(CLI::App& app) {
  const auto request = std::make_shared<PredictRequest>();
  const auto images = std::make_shared<std::vector<std::string>>();
  CLI::App* parser = app.add_subcommand("predict", "Show what a model makes of images");
  parser
      ->add_option("path", request->source,
                   "A run folder, a checkpoint, an exported folder or hf:OWNER/NAME")
      ->required();
  parser
      ->add_option("images", *images,
                   "Image files, folders of them, HDF5 frames, or a dataset as FILE.py:NAME")
      ->required();
  parser->add_option("--top", request->top, "How many classes to show")
      ->check(CLI::Range(1, 1'000'000));
  parser
      ->add_option("--min-score", request->least_score,
                   "The least score of a detector's boxes; by default 0.3")
      ->check(CLI::Range(0.0, 1.0));
  const CLI::Option* output = parser->add_option("-o,--output")
                                  ->description(
                                      "The folder for masks or a detector's pictures, by default "
                                      "predictions, or else the CSV file for a table")
                                  ->type_name("PATH");
  parser->add_flag("--embeddings", request->embeddings,
                   "Give what the last layer of a classifier or a regression gets");
  add_choice_of_weights(*parser, request->ema);
  add_overrides(*parser, request->overrides);
  const CLI::Option* json = parser->add_flag("--json")->description(
      "Print one JSON object a line, and write files only with -o");

  return {.parser = parser, .run = [request, images, output, json] {
            log::send_info_to_stderr();
            request->source = model_source(request->source);
            request->images.assign(images->begin(), images->end());
            if (output->count() > 0) request->output = absolute_path(output->as<std::string>());
            request->writes_files = request->output || json->count() == 0;
            ExitCode code = ExitCode::kDone;
            predict(standard_file_system(), *request,
                    [&](const Json& result, const std::string& text) {
                      if (json->count() > 0) std::cout << json_text(result) << '\n';
                      if (result.contains("error")) {
                        log::write(log::Level::kError, result.at("error").get<std::string>());
                        code = ExitCode::kBadInput;
                      } else if (json->count() == 0) {
                        std::cout << log::printable(text, /*keeps_lines=*/true);
                      }
                    });
            return code;
          }};
}

}  // namespace cairn::app
