#include "cairn/data/sources/table_layout.h"

#include <set>

#include "cairn/config/reader.h"
#include "cairn/core/log.h"
#include "cairn/data/sources/formats.h"
#include "cairn/data/sources/table_columns.h"

namespace cairn {
namespace {

struct TableSurvey {
  Json keys;
  std::set<std::string_view> splits;
};

/// Adds the labels to `labels`, if they are lists.
TableSurvey survey_table(const DatasetSource& source, std::set<std::string>& labels) {
  TableColumns columns(source);
  std::set<std::string_view> splits;
  columns.read([&](const CsvRow& row, int64_t line) {
    splits.insert(columns.split_in(row, line));
    if (source.wants_label_lists() && !columns.has_flags()) {
      labels.insert(columns.label_in(row, line));
    }
  });
  return {.keys = columns.keys(), .splits = splits};
}

/// Reads the validation table by the training table's keys, and drops those that do not suit it.
std::set<std::string_view> survey_validation(const DatasetSource& train, Json& keys,
                                             std::set<std::string>& labels) {
  const auto drop_keys = [&keys] {
    for (const char* key : {"data.delimiter", "data.image_column", "data.label_column"}) {
      keys.erase(key);
    }
  };
  if (keys.value("data.split_column", "") == "none") keys.erase("data.split_column");
  Config alike = train.config;
  take_decisions(alike, keys);
  DatasetSource val = configured_source(train.files, alike, Split::kValidation, train.labels);
  val.run_classes = train.run_classes;
  if (!val.more_paths.empty() || !csv_format().matches(val)) {
    if (!train.files.is_folder(val.path) || shards_format().matches(val) ||
        !val.more_paths.empty()) {
      drop_keys();
    }
    return {};
  }
  TableSurvey survey;
  if (refusal_of([&] { survey = survey_table(val, labels); }).empty()) return survey.splits;
  drop_keys();
  alike = train.config;
  return survey_table(val, labels).splits;
}

}  // namespace

Json decide_table_layout(const DatasetSource& source) {
  const DataConfig& data = source.config.data;
  const bool may_bring_validation =
      !source.config.is_set("data.val") && !data.val && !data.val_split;
  Json keys = Json::object();
  // A run that is under way has its keys, or else goes on to read each table by itself.
  if (source.is_under_way() && (!may_bring_validation || data.val_rows != "val")) return keys;
  std::set<std::string> labels;
  const TableSurvey train = survey_table(source, labels);
  if (may_bring_validation && train.splits.contains("val")) keys["data.val"] = source.path.string();
  if (source.is_under_way()) return keys;
  keys.update(train.keys);
  std::set<std::string_view> scored = train.splits;
  if (data.val && *data.val != source.path) scored = survey_validation(source, keys, labels);
  if ((data.val || keys.contains("data.val")) &&
      (scored.contains("val") || scored.contains("test"))) {
    keys["data.val_rows"] = scored.contains("val") ? "val" : "test";
  }
  if (const auto separator =
          source.wants_label_lists() ? find_label_separator(source, labels) : std::nullopt) {
    keys["data.label_separator"] = std::string(1, *separator);
  }
  std::vector<std::string> parts;
  Config decided = source.config;
  take_decisions(decided, keys);
  const Json values = config_to_json(decided).at("data");
  for (const auto& entry : keys.items()) {
    const std::string name = entry.key().substr(entry.key().find('.') + 1);
    if (name != "val") parts.push_back(cat(name, " ", json_text(values.at(name)).substr(0, 200)));
  }
  log::info("table: ", join(parts, ", "));
  return keys;
}

}  // namespace cairn
