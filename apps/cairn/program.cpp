#include "cairn/program.h"

#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "cairn/core/version.h"
#include "cairn/launch/failure_report.h"
#include "subcommands.h"

namespace cairn::app {
namespace {

ExitCode dispatch(int argc, const char* const* argv) {
  CLI::App app("Cairn trains vision models on many GPUs, and resumes them bit for bit.",
               argc > 0 ? Path(argv[0]).filename().string() : "cairn");
  app.set_version_flag("--version", cat("cairn ", version()));
  app.require_subcommand(0, 1);
  const std::vector<Subcommand> commands{add_train(app),   add_run(app),     add_eval(app),
                                         add_predict(app), add_import(app),  add_export(app),
                                         add_data(app),    add_inspect(app), add_verify(app),
                                         add_plan(app),    add_doctor(app),  add_keys(app)};
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return ExitCode::kDone;
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    refuse(error.what(), "; see `cairn ", chosen.empty() ? "" : chosen.front()->get_name() + " ",
           "--help`");
  }
  for (const Subcommand& command : commands) {
    if (command.parser->parsed()) return command.run();
  }
  std::cerr << app.help();
  return ExitCode::kBadInput;
}

}  // namespace
}  // namespace cairn::app

// NOLINTNEXTLINE(bugprone-exception-escape): only if reporting fails too
int cairn::run_program(int argc, const char* const* argv) noexcept {
  try {
    return static_cast<int>(cairn::app::dispatch(argc, argv));
  } catch (...) {
    const cairn::Failure failure = cairn::describe_failure(std::current_exception());
    cairn::report_failure(failure);
    std::fflush(nullptr);
    // No static destructors: c10d's threads may still be waiting for a peer that is gone.
    std::_Exit(static_cast<int>(failure.code));
  }
}
