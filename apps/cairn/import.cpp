#include "subcommands.h"

namespace cairn::app {

Subcommand add_import(CLI::App& app) {
  const auto request = std::make_shared<ImportRequest>();
  const auto output = std::make_shared<std::optional<std::string>>();
  CLI::App* parser = app.add_subcommand(
      "import", "Turn a timm training checkpoint into a run that --resume continues");
  const auto path = std::make_shared<std::string>();
  parser
      ->add_option("path", *path,
                   "A checkpoint of timm's train.py, such as last.pth.tar, or its args.yaml")
      ->required();
  parser->add_option("-o,--output", *output, "The new run folder, or for args.yaml the new config")
      ->type_name("DIR");
  parser
      ->add_option("--without", request->without,
                   "Go on without these of timm's arguments, which Cairn lacks")
      ->type_name("NAME,...")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_config(*parser, *request);
  return {.parser = parser, .run = [request, path, output] {
            request->path = absolute_path(*path);
            add_path_override(request->overrides, "output", *output);
            import_checkpoint(standard_file_system(), *request);
            return ExitCode::kDone;
          }};
}

}  // namespace cairn::app
