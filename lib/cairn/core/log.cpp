#include "cairn/core/log.h"

#include <fmt/format.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <memory>
#include <mutex>

#include "cairn/core/host.h"

namespace cairn::log {
namespace {

struct Output {
  Output() {
    out.set_pattern("%H:%M:%S %v");
    err.set_pattern("%H:%M:%S %v");
    problems.set_pattern("%^%l:%$ %v");
  }

  std::mutex mutex;
  spdlog::logger out{"out", std::make_shared<spdlog::sinks::stdout_color_sink_st>()};
  spdlog::logger err{"err", std::make_shared<spdlog::sinks::stderr_color_sink_st>()};
  spdlog::logger problems{"problems", std::make_shared<spdlog::sinks::stderr_color_sink_st>()};
  int rank = 0;
  bool info_to_stderr = false;
  std::string status;
};

Output& output() {
  static Output instance;
  return instance;
}

/// Returns 0 unless the stream is a terminal.
int columns_of(int stream) {
  if (isatty(stream) == 0 || environment_variable("TERM") == "dumb") return 0;
  winsize size{};
  return ioctl(stream, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

/// Returns a message's lines, which a terminal is to show after a prefix of that width. Further
/// lines are indented, so that none can pass for a message of its own.
std::string lay_out(const std::string& text, int stream, size_t prefix) {
  const auto columns = static_cast<size_t>(columns_of(stream));
  const std::string margin = "\n" + std::string(columns > 0 ? prefix : 2, ' ');
  std::string message;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    // One that is indented already belongs to a table, or is a command to be copied.
    const bool stays = line.empty() || line.starts_with(' ');
    if (!message.empty()) message += stays ? "\n" : margin;
    message += stays || columns <= 2 * prefix ? line : join(wrap(line, columns - prefix), margin);
  }
  return message;
}

void redraw_line(const std::string& line) {
  std::cout << '\r' << line << "\x1b[K" << std::flush;
}

}  // namespace

void set_rank(int rank) {
  output().rank = rank;
}

void send_info_to_stderr() {
  output().info_to_stderr = true;
}

int terminal_columns() {
  return output().rank != 0 || output().info_to_stderr ? 0 : columns_of(STDOUT_FILENO);
}

void set_status(const std::string& line) {
  Output& to = output();
  const std::scoped_lock lock(to.mutex);
  if (line != to.status) redraw_line(line);
  to.status = line;
}

std::string draw_bar(int width, int64_t done, int64_t total) {
  constexpr int kMaxWidth = 30;
  constexpr int kNarrowest = 5;
  if (width < kNarrowest) return "";
  const int64_t cells = std::min(width, kMaxWidth);
  std::string bar(static_cast<size_t>(cells * done / total), '#');
  bar.resize(static_cast<size_t>(cells), '-');
  return "[" + bar + "] ";
}

std::string printable(std::string_view text, bool keeps_lines) {
  std::string shown;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<unsigned char>(text[at]);
    const unsigned next = at + 1 < text.size() ? static_cast<unsigned char>(text[at + 1]) : 0U;
    if (byte == 0xc2 && next >= 0x80 && next < 0xa0) {  // U+0080 to U+009F are controls too.
      shown += fmt::format("\\x{:02x}", next);
      ++at;
    } else if ((byte < 0x20 || byte == 0x7f) && byte != '\t' && (byte != '\n' || !keeps_lines)) {
      shown += fmt::format("\\x{:02x}", byte);
    } else {
      shown += text[at];
    }
  }
  return shown;
}

void write(Level level, const std::string& text) {
  Output& to = output();
  if (to.rank != 0 && level != Level::kError && level != Level::kNodeWarning) return;
  const bool is_info = level == Level::kInfo;
  const std::string whose =
      level == Level::kNodeWarning && to.rank != 0 ? cat("rank ", to.rank, ": ") : "";
  // The time of day is as wide as a warning's prefix.
  const std::string message =
      lay_out(whose + printable(without_passwords(text), /*keeps_lines=*/true),
              is_info && !to.info_to_stderr ? STDOUT_FILENO : STDERR_FILENO,
              std::string_view(level == Level::kError ? "error: " : "warning: ").size());
  const std::scoped_lock lock(to.mutex);
  if (!to.status.empty()) redraw_line("");
  if (is_info) {
    (to.info_to_stderr ? to.err : to.out).log(spdlog::level::info, message);
  } else {
    to.problems.log(level == Level::kError ? spdlog::level::err : spdlog::level::warn, message);
  }
  if (!to.status.empty()) redraw_line(to.status);
}

}  // namespace cairn::log
