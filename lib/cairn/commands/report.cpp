#include <algorithm>
#include <cmath>
#include <numeric>

#include "cairn/checkpoint/run_folder.h"
#include "cairn/commands/commands.h"
#include "cairn/config/key.h"
#include "cairn/config/reader.h"
#include "cairn/core/log.h"
#include "cairn/report/metrics_log.h"
#include "cairn/report/page.h"
#include "cairn/report/status_file.h"

namespace cairn {
namespace {

/// A curve of bounded length. Each point is the mean of a stretch of values, and the stretches
/// double whenever there are too many.
class ThinnedCurve {
 public:
  void add(double step, double value) {
    if (points_.empty() || points_.back().count >= stretch_) points_.emplace_back();
    points_.back().join({.steps = step, .values = value, .count = 1});
    if (points_.size() <= kMaxPoints) return;
    std::vector<Point> halved((points_.size() + 1) / 2);
    for (size_t i = 0; i < points_.size(); ++i) halved[i / 2].join(points_[i]);
    points_ = std::move(halved);
    stretch_ *= 2;
  }

  Json to_json() const {
    Json curve;
    for (const Point& point : points_) {
      curve["x"].push_back(point.steps / point.count);
      curve["y"].push_back(point.values / point.count);
    }
    return curve;
  }

 private:
  static constexpr size_t kMaxPoints = 2000;

  struct Point {
    void join(const Point& other) {
      steps += other.steps;
      values += other.values;
      count += other.count;
    }

    double steps = 0;
    double values = 0;
    double count = 0;
  };

  std::vector<Point> points_;
  double stretch_ = 1;
};

/// What a run's log says of its curves, its time and its memory.
class LogSummary {
 public:
  void add(const Json& event) {
    const Json& kind = event.at("event");
    for (const auto& [name, value] : event.items()) {
      if (!value.is_number_float()) continue;
      const auto number = value.get<double>();
      if (kind == "step" || kind == "eval") {
        curve_called((kind == "step" ? "train/" : "val/") + name).add(event.at("step"), number);
      } else if (kind == "timing" && name.ends_with("_s")) {
        add_time(name.substr(0, name.size() - 2), number * event.value("steps", 1.0));
      } else if (name == "stall_s" || kind == "eval_time") {
        add_time(kind == "eval_time" ? "validation" : "waiting for saves", number);
      }
    }
    if (kind == "memory") {
      Json& peak = peaks_[event.value("phase", "")];
      peak = std::max(peak, event.value("peak_bytes", Json()));
    }
  }

  Json to_json() const {
    Json curves = Json::object();
    for (const auto& [name, curve] : curves_) curves[name] = curve.to_json();
    return {{"curves", curves}, {"seconds", seconds_}, {"peak_bytes", peaks_}};
  }

 private:
  ThinnedCurve& curve_called(const std::string& name) {
    const auto found = std::ranges::find(curves_, name, &decltype(curves_)::value_type::first);
    return (found == curves_.end() ? curves_.emplace_back(name, ThinnedCurve()) : *found).second;
  }

  void add_time(const std::string& phase, double seconds) {
    seconds_[phase] = seconds_.value(phase, 0.0) + seconds;
  }

  std::vector<std::pair<std::string, ThinnedCurve>> curves_;
  Json seconds_ = Json::object();
  Json peaks_ = Json::object();
};

/// Returns the `names` of the most confused classes, and the `counts` of the matrix between them.
Json dense_confusion(const std::vector<std::array<size_t, 3>>& cells, const Json& classes) {
  constexpr size_t kMaxClasses = 30;
  std::vector<size_t> errors(classes.size());
  for (const auto& [label, predicted, count] : cells) {
    if (label == predicted || std::max(label, predicted) >= errors.size()) continue;
    errors[label] += count;
    errors[predicted] += count;
  }
  std::vector<size_t> shown(classes.size());
  std::iota(shown.begin(), shown.end(), 0);
  std::ranges::stable_sort(shown, std::greater(),
                           [&errors](size_t label) { return errors[label]; });
  shown.resize(std::min(shown.size(), kMaxClasses));
  std::ranges::sort(shown);

  std::map<size_t, size_t> places;
  Json names = Json::array();
  for (const size_t label : shown) {
    places[label] = names.size();
    names.push_back(classes.at(label).at("name"));
  }
  std::vector counts(shown.size(), std::vector<size_t>(shown.size()));
  for (const auto& [label, predicted, count] : cells) {
    if (places.contains(label) && places.contains(predicted)) {
      counts[places[label]][places[predicted]] = count;
    }
  }
  return {{"names", names}, {"counts", counts}};
}

/// Returns the details of the best validation, or else of the newest, cut to a size that a page can
/// show. A rollback may have left some of a step that the run no longer has.
Json read_details(FileSystem& files, const Path& run, const Json& status) {
  constexpr size_t kMaxClasses = 1000;
  const auto read = [&](const char* name) {
    if (!files.is_file(run / name)) return Json();
    const Json found = parse_json(read_file(files, run / name, uint64_t{1} << 30U));
    return found.contains("step") && found.at("step") <= status.at("step") ? found : Json();
  };
  Json details = read(kBestDetailsName);
  const Json& best = status.at("best");
  if (details.is_null() || best.is_null() || details.at("step") != best.at("step")) {
    details = read(kLatestDetailsName);
  }
  if (!details.contains("per_class")) return details;
  std::vector<Json> classes = details.at("per_class");
  details["classes"] = classes.size();
  if (details.contains("confusion")) {
    details["confusion"] = dense_confusion(details.at("confusion"), details.at("per_class"));
  }
  // A class that does not occur has no score to speak of.
  std::ranges::stable_sort(classes, {}, [](const Json& row) {
    return row.back().is_number() && row.value("samples", 1) > 0 ? row.back().get<double>()
                                                                 : HUGE_VAL;
  });
  classes.resize(std::min(classes.size(), kMaxClasses));
  details["per_class"] = classes;
  return details;
}

Json read_settings(FileSystem& files, const Path& run) {
  const RunFolder folder(files, run);
  const auto newest = folder.newest_intact(kManifestName);
  Config config = newest ? newest->config() : read_config(files, folder.config_path());
  Json settings;
  for (const Key& key : bind_keys(config)) settings[key.name] = key.get();
  settings.erase("output");
  return settings;
}

Json report_on_run(FileSystem& files, const Path& run, const std::string& name) {
  const Json status = run_status(files, run);
  LogSummary log;
  for_each_event(files, run / kMetricsName, [&log](const Json& event) { log.add(event); });
  Json described = log.to_json();
  const Json history = read_status(files, run);
  Json starts = history.is_null() ? Json::array() : history.at("starts");
  if (status.at("state") == "lost" && !starts.empty()) {
    starts.back().update({{"ended", "lost"}, {"end_step", status.at("step")}});
  }
  described.update({{"name", name},
                    {"status", status},
                    {"starts", starts},
                    {"config", read_settings(files, run)},
                    {"details", read_details(files, run, status)}});
  return described;
}

/// Returns a row for each set of runs that differ only in their fold, with the mean and the
/// sample's standard deviation of their best scores.
Json summarise_folds(const Json& runs) {
  std::map<std::string, std::map<int64_t, const Json*>> sets;
  for (const Json& run : runs) {
    Json config = run.at("config");
    const Json fold = config.at("data.fold");
    if (fold.is_null() || run.at("status").at("best").is_null()) continue;
    Config any;
    for (const Key& key : bind_keys(any)) {
      if (key.on_resume == OnResume::kFree && key.name != "data.train") config.erase(key.name);
    }
    config.erase("data.fold");
    sets[config.dump()][fold] = &run;
  }
  Json rows = Json::array();
  for (const auto& [config, folds] : sets) {
    std::vector<std::string> names;
    std::vector<double> scores;
    for (const auto& [fold, run] : folds) {
      names.push_back(run->at("name"));
      scores.push_back(run->at("status").at("best").at("value"));
    }
    if (scores.size() < 2) continue;
    const auto count = static_cast<double>(scores.size());
    const double mean = std::accumulate(scores.begin(), scores.end(), 0.0) / count;
    double squares = 0;
    for (const double score : scores) squares += (score - mean) * (score - mean);
    const Json& first = *folds.begin()->second;
    std::string metric = first.at("status").at("best").at("metric");
    if (metric.starts_with("ema_")) metric.erase(0, 4);
    const std::string share =
        cat(scores.size(), " of ",
            std::llround(1 / first.at("config").at("data.val_split").get<double>()));
    const double deviation = std::sqrt(squares / (count - 1));
    rows.push_back({join(names, ", "), share, metric, mean, deviation, std::ranges::min(scores),
                    std::ranges::max(scores)});
    log::info("folds: the best ", metric, " of ", share, " has a mean of ", mean,
              " and a standard deviation of ", deviation);
  }
  return rows;
}

}  // namespace

void write_report(FileSystem& files, const std::vector<Path>& runs, const Path& output) {
  Json described = Json::array();
  for (const Path& run : runs) {
    const bool is_only = std::ranges::count(runs, run.filename(), &Path::filename) == 1;
    try {
      described.push_back(report_on_run(files, run, is_only ? run.filename() : run));
    } catch (const Json::exception& error) {
      refuse("a log in ", run, " is not as Cairn wrote it: ", error.what());
    }
  }
  const std::string page = make_page({{"runs", described}, {"folds", summarise_folds(described)}});
  make_lasting_folders(files, output.parent_path());
  replace_file(files, output, page);
  log::info("wrote the report on ", counted(std::ssize(runs), "run"), " to ", output);
}

}  // namespace cairn
