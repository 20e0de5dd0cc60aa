#pragma once

// LibTorch has a CHECK of its own, which aborts. The tests use Catch2's REQUIRE, and only that.
#include <c10/util/Logging.h>
#undef CHECK

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <cmath>
#include <cstdlib>
#include <functional>
#include <string>

#include "cairn/core/error.h"
#include "cairn/core/file_system.h"

namespace cairn {

/// A real folder that goes away with the test.
class Scratch {
 public:
  Scratch() {
    std::string name = std::filesystem::temp_directory_path() / "cairn-test-XXXXXX";
    REQUIRE(mkdtemp(name.data()) != nullptr);
    root_ = name;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(root_, ignored);
  }

  Path operator/(const std::string& name) const { return root_ / name; }

  Path write(const std::string& name, std::string_view bytes) const {
    local_file_system().make_folders((root_ / name).parent_path());
    write_file(local_file_system(), root_ / name, bytes);
    return root_ / name;
  }

 private:
  Path root_;
};

inline bool is_near(double value, double expected, double tolerance = 1e-9) {
  return std::abs(value - expected) <= tolerance;
}

inline std::string contents_of(const Path& path) {
  return read_file(local_file_system(), path, uint64_t{1} << 30U);
}

/// Requires `action` to refuse its input, with each of `parts` in the message.
inline void require_refusal(const std::function<void()>& action,
                            const std::vector<std::string>& parts) {
  Failure failure{.code = ExitCode::kDone, .message = "nothing was thrown"};
  try {
    action();
  } catch (...) {
    failure = describe_failure(std::current_exception());
  }
  INFO(failure.message);
  REQUIRE(failure.code == ExitCode::kBadInput);
  for (const std::string& part : parts) {
    INFO("should contain: " << part);
    REQUIRE(failure.message.find(part) != std::string::npos);
  }
}

}  // namespace cairn
