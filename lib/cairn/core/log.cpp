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
  if (output().rank != 0 || output().info_to_stderr || isatty(STDOUT_FILENO) == 0) return 0;
  if (environment_variable("TERM") == "dumb") return 0;
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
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
  std::string message;
  // Further lines are indented, so that none can pass for a message of its own.
  for (const char character : printable(without_passwords(text), /*keeps_lines=*/true)) {
    if (message.ends_with('\n') && character != ' ') message += "  ";
    message += character;
  }
  Output& to = output();
  if (to.rank != 0 && level != Level::kError && level != Level::kNodeWarning) return;
  const std::scoped_lock lock(to.mutex);
  if (!to.status.empty()) redraw_line("");
  if (level == Level::kInfo) {
    (to.info_to_stderr ? to.err : to.out).log(spdlog::level::info, message);
  } else if (level == Level::kNodeWarning && to.rank != 0) {
    to.problems.log(spdlog::level::warn, cat("rank ", to.rank, ": ", message));
  } else {
    to.problems.log(level == Level::kError ? spdlog::level::err : spdlog::level::warn, message);
  }
  if (!to.status.empty()) redraw_line(to.status);
}

}  // namespace cairn::log
