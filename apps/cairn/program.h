#pragma once

namespace cairn {

/// Parses a command line, runs the subcommand that it names, and returns the exit code for `main`.
/// On a failure it prints the error and ends the process itself, without running static
/// destructors.
///
/// Call it once, from the main thread, after all `register_` functions. `cairn run` starts this
/// same executable again for each rank, so `main` must register the same things each time.
int run_program(int argc, const char* const* argv);

}  // namespace cairn
