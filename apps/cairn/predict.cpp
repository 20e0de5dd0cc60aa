#include <iomanip>
#include <iostream>

#include "cairn/core/log.h"
#include "subcommands.h"

namespace cairn::app {
namespace {

void print_prediction(const Json& result) {
  std::cout << result.at("path").get<std::string>() << '\n';
  for (const Json& answer : result.at("top")) {
    std::cout << std::setw(7) << fixed(100 * answer.at("probability").get<double>(), 1) << "%  "
              << answer.at("class").get<std::string>() << '\n';
  }
}

}  // namespace

Subcommand add_predict(CLI::App& app) {
  const auto request = std::make_shared<PredictRequest>();
  const auto images = std::make_shared<std::vector<std::string>>();
  CLI::App* parser = app.add_subcommand("predict", "Show what a model makes of images");
  parser
      ->add_option("path", request->source,
                   "A run folder, a checkpoint, an exported folder or hf:OWNER/NAME")
      ->required();
  parser->add_option("images", *images, "Image files")->required();
  parser->add_option("--top", request->top, "How many classes to show")
      ->check(CLI::Range(1, 1'000'000));
  parser->add_flag("--ema", request->ema, "Use the moving average, and not the live weights");
  add_overrides(*parser, request->overrides);
  const CLI::Option* json = parser->add_flag("--json")->description("Print one JSON object a line");

  return {.parser = parser, .run = [request, images, json] {
            log::send_info_to_stderr();
            request->source = model_source(request->source);
            request->images.assign(images->begin(), images->end());
            ExitCode code = ExitCode::kDone;
            predict(local_file_system(), *request, [&](const Json& result) {
              if (json->count() > 0) std::cout << json_text(result) << '\n';
              if (result.contains("error")) {
                log::write(log::Level::kError, result.at("error").get<std::string>());
                code = ExitCode::kBadInput;
              } else if (json->count() == 0) {
                print_prediction(result);
              }
            });
            return code;
          }};
}

}  // namespace cairn::app
