#include "cairn/report/console.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>

#include "cairn/core/log.h"

namespace cairn {
namespace {

/// Returns the classes that occur, with the lowest of their last score first. The second field of
/// each counts its samples.
std::vector<const Json*> weakest_first(const Json& details) {
  std::vector<const Json*> rows;
  if (!details.contains("per_class")) return rows;
  for (const Json& row : details.at("per_class")) {
    if (row.back().is_number() && row.value("samples", 1) > 0) rows.push_back(&row);
  }
  std::ranges::stable_sort(rows, {}, [](const Json* row) { return row->back().get<double>(); });
  return rows;
}

constexpr const char* kEma = "ema_";

std::string deciding_name(const Json& event, const std::string& chosen) {
  if (!chosen.empty()) {
    return chosen.starts_with(kEma) ? chosen.substr(std::string_view(kEma).size()) : chosen;
  }
  std::string last;
  for (const auto& [name, value] : event.items()) {
    if (value.is_number_float() && !name.starts_with(kEma)) last = name;
  }
  return last;
}

std::string name_in(const Json& row) {
  return log::printable(row.at("name").get<std::string>());
}

std::string describe_confusions(const Json& details) {
  constexpr size_t kMaxShown = 10;
  std::vector<std::array<size_t, 3>> cells = details.value("confusion", Json::array());
  const Json& classes = details.at("per_class");
  std::erase_if(cells,
                [&](const auto& cell) { return cell[0] == cell[1] || cell[1] >= classes.size(); });
  std::ranges::stable_sort(cells, std::greater(), [](const auto& cell) { return cell[2]; });
  cells.resize(std::min(cells.size(), kMaxShown));
  std::string text = cells.empty() ? "" : "\n\nThe most frequent confusions:";
  for (const auto& [label, predicted, count] : cells) {
    text += cat('\n', std::setw(10), count, "  ", name_in(classes.at(label)), ", taken for ",
                name_in(classes.at(predicted)));
  }
  return text;
}

}  // namespace

Console::~Console() {
  log::set_status("");
}

void Console::write(const Json& event) {
  if (event.at("event") != "step") return;
  constexpr double kRedrawSeconds = 0.1;
  constexpr int64_t kRecentSteps = 20;
  const auto step = event.at("step").get<int64_t>();
  const double latest = 1 / event.at("samples_per_s").get<double>();
  ++steps_seen_;
  seconds_per_sample_ +=
      (latest - seconds_per_sample_) / static_cast<double>(std::min(steps_seen_, kRecentSteps));

  const int columns = log::terminal_columns();
  const bool due =
      columns > 0 ? since_drawn_.seconds() >= kRedrawSeconds : step % extent_.steps_per_line == 0;
  if (!due && steps_seen_ > 1 && step != extent_.last_step) return;
  since_drawn_.restart();

  // The time left goes by the whole run so far, so that it counts validation and saving.
  const double left = since_start_.seconds() / static_cast<double>(steps_seen_) *
                      static_cast<double>(extent_.last_step - step);
  const std::string where = cat("epoch ", event.at("epoch"), "/", extent_.epochs, " ");
  const std::string count = cat(step, "/", extent_.last_step);
  const std::string figures =
      cat("  loss ", fixed(event.at("loss").get<double>(), 4), "  lr ", std::setprecision(3),
          event.at("lr").get<double>(), "  ", fixed(1 / seconds_per_sample_, 0), " samples/s  ",
          format_duration(left), " left");
  if (columns == 0) {
    log::info(where, " step ", count, figures);
    return;
  }
  const int room = columns - 4 - static_cast<int>(where.size() + count.size() + figures.size());
  const std::string line = where + log::draw_bar(room, step, extent_.last_step) + count + figures;
  log::set_status(line.substr(0, static_cast<size_t>(columns - 1)));
}

std::string describe_score(const std::string& name, double value) {
  return cat(name, " ", std::showpoint, std::setprecision(4), value);
}

std::string describe_deciding_score(const Json& event, const std::string& name) {
  const std::string live = deciding_name(event, name);
  const Json average = event.value(kEma + live, Json());
  return describe_score(live, event.value(live, std::nan(""))) +
         (average.is_number() ? " (" + describe_score("EMA", average) + ")" : "");
}

std::string describe_other_scores(const Json& event, const std::string& deciding, bool of_ema) {
  constexpr size_t kTopClasses = 5;
  const bool has_few_classes =
      event.contains("per_class") && event.at("per_class").size() <= kTopClasses;
  const std::string prefix = of_ema ? kEma : "";
  std::vector<std::string> scores;
  for (const auto& [name, value] : event.items()) {
    if (value.is_number_float() && name.starts_with(kEma) == of_ema &&
        name != prefix + deciding_name(event, deciding) &&
        !(has_few_classes && name == prefix + "top5")) {
      scores.push_back(describe_score(name, value.get<double>()));
    }
  }
  return join(scores, "  ");
}

std::string describe_weakest(const Json& details) {
  const std::vector<const Json*> rows = weakest_first(details);
  if (rows.size() < 2) return "";
  const auto score = std::prev(rows.front()->end());
  return cat("weakest ", score.key() == "r2" ? "target" : "class", ": ", name_in(*rows.front()),
             " (", describe_score(score.key(), score->get<double>()), ")");
}

std::string describe_classes(const Json& details) {
  constexpr size_t kMaxShown = 30;
  const std::vector<const Json*> rows = weakest_first(details);
  if (rows.empty()) return "";
  std::ostringstream text;
  text << "\n\n";
  for (const auto& field : rows.front()->items()) {
    if (field.key() != "name") text << std::setw(10) << field.key();
  }
  text << (rows.front()->contains("r2") ? "  target" : "  class") << ", by the live weights";
  for (size_t i = 0; i < std::min(rows.size(), kMaxShown); ++i) {
    text << '\n' << std::showpoint << std::setprecision(4);
    for (const Json& value : *rows[i]) {
      if (value.is_number_integer()) text << std::setw(10) << value.get<int64_t>();
      if (value.is_number_float()) text << std::setw(10) << value.get<double>();
    }
    text << "  " << name_in(*rows[i]);
  }
  if (rows.size() > kMaxShown) {
    text << "\nThese are the weakest " << kMaxShown << " of " << rows.size()
         << " classes; --json has all.";
  }
  return text.str() + describe_confusions(details);
}

}  // namespace cairn
