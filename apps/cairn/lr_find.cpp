#include <iomanip>
#include <iostream>

#include "cairn/core/log.h"
#include "subcommands.h"

namespace cairn::app {

Subcommand add_lr_find(CLI::App& app) {
  const auto request = std::make_shared<LrFindRequest>();
  const auto output = std::make_shared<std::string>("lr-find.html");
  CLI::App* parser = app.add_subcommand("lr-find", "Sweep the learning rate, and suggest one");
  add_config(*parser, *request);
  parser->add_option("--start", request->start, "The first rate")->capture_default_str();
  parser->add_option("--end", request->end, "The rate towards which it rises")
      ->capture_default_str();
  parser->add_option("--steps", request->steps, "The most steps")
      ->capture_default_str()
      ->check(CLI::Range(10, 10'000));
  const CLI::Option* plot =
      parser->add_option("-o,--output", *output, "The page with the plot")->capture_default_str();
  const CLI::Option* json =
      parser->add_flag("--json")->description("Print one JSON object, and plot only with -o");
  return {.parser = parser, .run = [request, output, plot, json] {
            if (json->count() > 0) log::send_info_to_stderr();
            if (json->count() == 0 || plot->count() > 0) request->plot = page_path(*output);
            const Json sweep = find_lr(standard_file_system(), *request);
            std::cout << (json->count() > 0 ? sweep.dump()
                                            : cat("suggested optimizer.lr: ", std::setprecision(2),
                                                  sweep.at("suggestion").get<double>(),
                                                  " (the plot is in ", request->plot.value(), ")"))
                      << '\n';
            return ExitCode::kDone;
          }};
}

}  // namespace cairn::app
