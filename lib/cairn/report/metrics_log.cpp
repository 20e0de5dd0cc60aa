#include "cairn/report/metrics_log.h"

#include <string>
#include <utility>

#include "cairn/core/file_parts.h"
#include "cairn/core/findings.h"
#include "cairn/core/log.h"

namespace cairn {
namespace {

/// Calls `use(event, line, end)` for each whole line that begins after `from`, or all if that is 0.
/// `event` is null unless the line has a step, and `end` is the line's end in the file.
template <class Use>
void for_each_logged_line(const ReadableFile& file, uint64_t from, const Use& use) {
  constexpr size_t kMaxLineLength = size_t{1} << 20U;
  std::string line;
  bool is_whole = from == 0;
  for (uint64_t offset = from; offset < file.size();) {
    std::string block(std::min<uint64_t>(file.size() - offset, kMaxLineLength), '\0');
    file.read(offset, block);
    for (const char byte : block) {
      ++offset;
      if (byte != '\n') {
        if (line.size() < kMaxLineLength) line += byte;
        continue;
      }
      if (std::exchange(is_whole, true)) {
        const Json event = parse_json(line);
        const bool has_step = event.contains("step") && event.at("step").is_number_integer();
        use(has_step ? event : Json(), line, offset);
      }
      line.clear();
    }
  }
}

bool is_step_event(const Json& event) {
  return !event.is_null() && event.value("event", Json()) == "step";
}

struct LoggedStep {
  int64_t step = 0;
  uint64_t end = 0;  ///< That of its line in the file.
};

/// Returns the last `step` event that is not after `most`. It reads only as far back as it must.
LoggedStep find_last_step(const ReadableFile& file, int64_t most) {
  LoggedStep found;
  for (uint64_t span = uint64_t{1} << 18U; true; span *= 4) {
    const uint64_t from = file.size() - std::min(span, file.size());
    for_each_logged_line(file, from,
                         [&](const Json& event, const std::string& /*line*/, uint64_t end) {
                           if (is_step_event(event) && event.at("step") <= most) {
                             found = {.step = event.at("step"), .end = end};
                           }
                         });
    if (found.end > 0 || from == 0) return found;
  }
}

}  // namespace

struct MetricsLog::Kept {
  uint64_t length = 0;  ///< Up to the first line that goes.
  std::string late;     ///< The lines after that which stay.

  Kept(FileSystem& files, const Path& path, int64_t last_step, const std::string& redone) {
    if (last_step == 0) return;
    const auto file = open_parts(files, path);
    const LoggedStep logged = find_last_step(*file, last_step);
    if (logged.step < last_step && logged.step > 0) {
      log::warn(path, " is damaged: it lacks the steps from ", logged.step + 1, " to ", last_step);
    }
    length = logged.end;
    bool cut = false;
    for_each_logged_line(
        *file, length == 0 ? 0 : length - 1,
        [&](const Json& event, const std::string& line, uint64_t end) {
          if (event.is_null()) return;
          const auto step = event.at("step").get<int64_t>();
          if (step > last_step || (step == last_step && event.value("event", Json()) == redone)) {
            cut = true;
          } else if (cut) {
            late += line + "\n";
          } else {
            length = end;
          }
        });
  }
};

MetricsLog::MetricsLog(FileSystem& files, const Path& path, int64_t last_step,
                       const std::string& redone, bool can_append)
    : MetricsLog(files, path, Kept(files, path, last_step, redone), can_append) {}

MetricsLog::MetricsLog(FileSystem& files, const Path& path, const Kept& kept, bool can_append)
    : file_(files, path, kept.length, can_append) {
  file_.append(kept.late);
  files.sync_folder(path.parent_path());
}

void MetricsLog::write(const Json& event) {
  file_.append(json_text(event) + "\n");
}

void for_each_event(FileSystem& files, const Path& path,
                    const std::function<void(const Json&)>& use) {
  for_each_logged_line(*open_parts(files, path), 0,
                       [&use](const Json& event, const std::string& /*line*/, uint64_t /*end*/) {
                         if (event.contains("event")) use(event);
                       });
}

std::vector<Json> read_results(FileSystem& files, const Path& path, int64_t first, int64_t last) {
  std::vector<Json> events;
  for_each_event(files, path, [&](const Json& event) {
    const Json& kind = event.at("event");
    if ((kind == "step" || kind == "eval") && event.at("step") >= first &&
        event.at("step") <= last) {
      events.push_back(event);
    }
  });
  return events;
}

int64_t last_logged_step(FileSystem& files, const Path& path) {
  return find_last_step(*open_parts(files, path), INT64_MAX).step;
}

std::string find_damage_in_log(FileSystem& files, const Path& path, int64_t last_step) {
  Findings damage;
  int64_t number = 0;
  int64_t reached = 0;
  for_each_logged_line(*open_parts(files, path), 0,
                       [&](const Json& event, const std::string& /*line*/, uint64_t /*end*/) {
                         ++number;
                         if (!event.contains("event")) damage.add("line ", number, " is no event");
                         if (!is_step_event(event)) return;
                         const int64_t before =
                             std::exchange(reached, event.at("step").get<int64_t>());
                         // A run that was imported, or copied without its folder, begins later.
                         if (before > 0 && reached - 1 != before) {
                           damage.add("step ", reached, " follows step ", before);
                         }
                       });
  if (reached < last_step) damage.add("it lacks the steps from ", reached + 1, " to ", last_step);
  return damage.count() == 0 ? "" : cat(path, ": ", damage.list());
}

}  // namespace cairn
