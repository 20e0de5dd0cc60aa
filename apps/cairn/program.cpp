#include "cairn/program.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "cairn/core/version.h"
#include "cairn/launch/failure_report.h"
#include "cairn/launch/stop_signal.h"
#include "subcommands.h"

namespace cairn::app {
namespace {

/// A run's file would otherwise get the number of a closed stream, and the console's lines with it.
void open_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0 && ::open("/dev/null", O_RDWR) < 0) {
      fail("cannot open /dev/null in place of the closed stream ", stream);
    }
  }
}

ExitCode dispatch(int argc, const char* const* argv) {
  open_closed_streams();
  SignalScope::keep_until_exit();
  CLI::App app("Cairn trains PyTorch models on many GPUs, and resumes them bit for bit.",
               argc > 0 ? Path(argv[0]).filename().string() : "cairn");
#if CLI11_VERSION_MAJOR > 2 || CLI11_VERSION_MINOR >= 5  // Earlier releases do not wrap the help.
  app.get_formatter()->right_column_width(79 - app.get_formatter()->get_column_width());
#endif
  app.set_version_flag("--version", cat("cairn ", version()));
  app.require_subcommand(0, 1);
  const std::vector<Subcommand> commands{
      add_init(app),   add_train(app),  add_run(app),     add_eval(app),       add_predict(app),
      add_import(app), add_export(app), add_data(app),    add_inspect(app),    add_verify(app),
      add_replay(app), add_plan(app),   add_doctor(app),  add_keys(app),       add_metrics(app),
      add_status(app), add_report(app), add_lr_find(app), add_quickstart(app), add_completion(app)};
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return ExitCode::kDone;
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    if (chosen.empty() && argc > 1 && argv[1][0] != '-') {
      std::vector<std::string> names;
      names.reserve(commands.size());
      for (const Subcommand& command : commands) names.push_back(command.parser->get_name());
      refuse("there is no command ", in_quotes(argv[1]), "; ", suggest(argv[1], names));
    }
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

// Not `noexcept`, since clang-tidy would then spend minutes on every path through CLI11.
int cairn::run_program(int argc, const char* const* argv) {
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
