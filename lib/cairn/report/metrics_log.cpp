#include "cairn/report/metrics_log.h"

#include <string>

namespace cairn {
namespace {

/// Calls `use(event, line, end)` for each whole line that has a step. `end` is its end in the file.
template <class Use>
void for_each_logged_event(const ReadableFile& file, const Use& use) {
  constexpr size_t kMaxLineLength = size_t{1} << 20U;
  uint64_t offset = 0;
  std::string line;
  for_each_block(file, file.size(), [&](std::string_view block) {
    for (const char byte : block) {
      ++offset;
      if (byte == '\n') {
        const Json event = parse_json(line);
        if (event.contains("step") && event.at("step").is_number_integer()) {
          use(event, line, offset);
        }
        line.clear();
      } else if (line.size() < kMaxLineLength) {
        line += byte;
      }
    }
  });
}

}  // namespace

struct MetricsLog::Kept {
  uint64_t length = 0;  ///< Up to the first line that goes.
  std::string late;     ///< The lines after that which stay.

  Kept(FileSystem& files, const Path& path, int64_t last_step, const std::string& redone) {
    if (last_step == 0 || !files.exists(path)) return;
    bool cut = false;
    for_each_logged_event(
        *files.open(path), [&](const Json& event, const std::string& line, uint64_t end) {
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
  if (!files.exists(path)) return;
  for_each_logged_event(*files.open(path),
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
  int64_t last = 0;
  for_each_event(files, path, [&last](const Json& event) {
    if (event.at("event") == "step") last = event.at("step").get<int64_t>();
  });
  return last;
}

}  // namespace cairn
