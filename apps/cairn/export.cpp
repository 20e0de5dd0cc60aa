#include "subcommands.h"

namespace cairn::app {

Subcommand add_export(CLI::App& app) {
  const auto request = std::make_shared<ExportRequest>();
  const auto output = std::make_shared<std::string>();
  CLI::App* parser = app.add_subcommand(
      "export", "Write weights, class names and preprocessing for PyTorch or as ONNX");
  parser->add_option("path", request->source, "A run folder or a checkpoint")->required();
  parser
      ->add_option("-o,--output", *output,
                   "A .safetensors, .pth or .onnx file, or a folder laid out as on the hub")
      ->type_name("FILE")
      ->required();
  add_choice_of_weights(*parser, request->ema);
  add_overrides(*parser, request->overrides);
  return {.parser = parser, .run = [request, output] {
            request->source = model_source(request->source);
            request->output = absolute_path(*output);
            if (output->ends_with('/')) request->output /= "";
            export_weights(standard_file_system(), *request);
            return ExitCode::kDone;
          }};
}

}  // namespace cairn::app
