#include "cairn/report/metrics_log.h"

#include <optional>
#include <string>

namespace cairn {
namespace {

std::optional<int64_t> step_of_line(const std::string& line) {
  const Json event = parse_json(line);
  if (!event.contains("step") || !event.at("step").is_number_integer()) return std::nullopt;
  return event.at("step").get<int64_t>();
}

/// The length of the file up to the end of its last whole line about a step up to `last_step`.
uint64_t length_up_to(const ReadableFile& file, int64_t last_step) {
  constexpr size_t kLongestLine = size_t{1} << 20U;
  uint64_t offset = 0;
  uint64_t kept = 0;
  std::string line;
  for_each_block(file, file.size(), [&](std::string_view block) {
    for (const char byte : block) {
      ++offset;
      if (byte != '\n') {
        if (line.size() < kLongestLine) line += byte;
        continue;
      }
      const auto step = step_of_line(line);
      if (step && *step <= last_step) kept = offset;
      line.clear();
    }
  });
  return kept;
}

}  // namespace

MetricsLog::MetricsLog(FileSystem& files, const Path& path, int64_t last_step) {
  const bool continues = last_step > 0 && files.exists(path);
  file_ = files.write(path, continues ? length_up_to(*files.open(path), last_step) : 0);
}

void MetricsLog::write(const Json& event) {
  file_->append(event.dump() + "\n");
}

}  // namespace cairn
