#include <iomanip>
#include <iostream>

#include "cairn/core/log.h"
#include "subcommands.h"

namespace cairn::app {
namespace {

void print_data_report(const Json& report) {
  if (!report.at("train").at("classes").empty()) {
    for (const auto& split : report.items()) std::cout << std::setw(9) << split.key();
    std::cout << "  class\n";
  }
  const auto classes_of = [](const Json& split) -> const std::vector<Json::object_t::value_type>& {
    return split.at("classes").get_ref<const Json::object_t&>();
  };
  for (size_t row = 0; const auto& entry : classes_of(report.at("train"))) {
    for (const Json& split : report) {
      std::cout << std::setw(9) << classes_of(split).at(row).second.get<int64_t>();
    }
    std::cout << "  " << log::printable(entry.first) << '\n';
    ++row;
  }
  for (const auto& [name, split] : report.items()) {
    const bool is_computed = split.at("python");
    for (const Json& problem : split.at("bad")) {
      std::cout << log::printable(problem.get<std::string>(), /*keeps_lines=*/is_computed) << '\n';
    }
    const auto bad_labels = split.at("bad_labels").get<size_t>();
    std::cout << name << ": "
              << counted(split.at("samples").get<int64_t>(), is_computed ? "sample" : "image")
              << ", of which " << split.at("bad").size() - bad_labels
              << (is_computed ? " cannot be loaded" : " cannot be decoded")
              << (bad_labels == 0
                      ? ""
                      : cat(" and ", bad_labels, bad_labels == 1 ? " has" : " have", " bad labels"))
              << '\n';
  }
}

}  // namespace

Subcommand add_data(CLI::App& app) {
  struct Arguments {
    ConfigSource source;
    std::optional<std::string> path;
    bool json = false;
    std::string output = "preview.png";
    int64_t count = 32;
    double seconds = 5;
    std::optional<int64_t> shard_samples;
    bool keeps_order = false;
  };
  const auto args = std::make_shared<Arguments>();
  CLI::App* parser =
      app.add_subcommand("data", "Check a dataset, look at it as the model will, or pack it");
  parser->require_subcommand(1);
  CLI::App* check = parser->add_subcommand("check", "Count each class, and list each bad file");
  CLI::App* preview = parser->add_subcommand("preview", "Write a PNG sheet of augmented samples");
  CLI::App* speed =
      parser->add_subcommand("speed", "Time the loader alone, with the run's data.workers");
  speed->add_option("--seconds", args->seconds, "For how long")->check(CLI::Range(0.01, 3600.0));
  CLI::App* pack = parser->add_subcommand(
      "pack", "Write images with their classes, targets or masks as tar shards");
  pack->add_option("-o,--output", args->output, "A new folder, on a disk or in a bucket")
      ->type_name("DIR")
      ->required();
  pack->add_option("--shard-samples", args->shard_samples,
                   "The most samples in a shard; by default 256 MiB of them")
      ->check(CLI::Range(1, 1'000'000'000));
  pack->add_flag("--keep-order", args->keeps_order, "Do not shuffle the samples");
  for (CLI::App* command : {check, preview, speed, pack}) {
    command->add_option("path", args->path, "The data, in place of the config's data.train");
    add_config(*command, args->source);
  }
  check->add_flag("--json", args->json, "Print one JSON object");
  preview->add_option("-o,--output", args->output, "The sheet; by default preview.png")
      ->type_name("FILE");
  preview->add_option("--count", args->count, "How many samples")->check(CLI::Range(1, 1024));

  return {.parser = parser, .run = [args, preview, speed, pack] {
            add_path_override(args->source.overrides, "data.train", args->path);
            if (preview->parsed()) {
              preview_data(standard_file_system(), args->source, args->count,
                           absolute_path(args->output));
              return ExitCode::kDone;
            }
            if (pack->parsed()) {
              pack_data(standard_file_system(), {args->source, absolute_path(args->output),
                                                 args->shard_samples, args->keeps_order});
              return ExitCode::kDone;
            }
            if (speed->parsed()) {
              const double rate = time_loader(standard_file_system(), args->source, args->seconds);
              std::cout << fixed(rate, 0) << " samples/s\n";
              return ExitCode::kDone;
            }
            if (args->json) log::send_info_to_stderr();
            const Json report = check_data(standard_file_system(), args->source);
            if (args->json) {
              std::cout << json_text(report) << '\n';
            } else {
              print_data_report(report);
            }
            size_t bad = 0;
            for (const Json& split : report) bad += split.at("bad").size();
            return bad == 0 ? ExitCode::kDone : ExitCode::kBadInput;
          }};
}

}  // namespace cairn::app
