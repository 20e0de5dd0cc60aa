#pragma once

namespace cairn {

/// The whole `cairn` program, for a `main` that has first registered its own models and datasets.
/// `run` starts the calling program again for each rank. On an error it does not return.
int run_program(int argc, const char* const* argv) noexcept;

}  // namespace cairn
