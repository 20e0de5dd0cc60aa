#include "cairn/config/python_name.h"

#include <algorithm>

namespace cairn {
namespace {

/// Returns each Python file of the config, after the key that has it.
std::vector<std::pair<std::string, std::string>> python_files(const Config& config) {
  std::vector<std::pair<std::string, std::string>> files;
  const auto add = [&files](const char* key, const std::string& text) {
    if (const auto found = PythonName::parse(text)) files.emplace_back(key, found->file);
  };
  add("data.train", config.data.train);
  add("data.val", config.data.val.value_or(""));
  add("data.collate", config.data.collate.value_or(""));
  for (const auto& metric : config.train.metrics) add("train.metrics", metric.second);
  return files;
}

}  // namespace

std::optional<PythonName> PythonName::parse(const std::string& text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos) return std::nullopt;
  PythonName found{.file = text.substr(0, colon), .name = text.substr(colon + 1)};
  const bool is_name = !found.name.empty() && found.name.find_first_of("/.") == std::string::npos;
  return found.file.ends_with(".py") && is_name ? std::optional(std::move(found)) : std::nullopt;
}

PythonName PythonName::of_key(const Config& config, const char* key, const std::string& text) {
  if (auto found = parse(text)) return std::move(*found);
  config.refuse_key(key, "has ", text, ", but must name a file and something that it defines, as ",
                    "in job.py:NAME");
}

void distrust_python(Config& config) {
  config.trust.reset();
  config.more_trust.clear();
  for (const auto& entry : python_files(config)) config.origins.erase(entry.first);
}

void require_named(const Config& config, const std::string& file) {
  if (config.trust == file || std::ranges::count(config.more_trust, file) > 0) return;
  for (const auto& [key, named] : python_files(config)) {
    if (named == file && config.is_set(key)) return;
  }
  refuse(file, " is a program, so Cairn runs it only if you name it; if you trust it, add ",
         "--set trust=", file);
}

void require_all_named(const Config& config) {
  for (const auto& entry : python_files(config)) require_named(config, entry.second);
}

}  // namespace cairn
