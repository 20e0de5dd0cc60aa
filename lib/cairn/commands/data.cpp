#include <mutex>

#include "cairn/commands/commands.h"
#include "cairn/commands/data_config.h"
#include "cairn/core/host.h"
#include "cairn/core/log.h"
#include "cairn/core/parallel.h"
#include "cairn/core/random.h"
#include "cairn/core/stopwatch.h"
#include "cairn/data/loader.h"
#include "cairn/device/device.h"
#include "cairn/image/grid.h"
#include "cairn/setup/load_config.h"
#include "cairn/setup/splits.h"
#include "cairn/tasks/tasks.h"

namespace cairn {
namespace {

/// `first` is the number that the audit gives to the dataset's first sample.
Json check_split(const Dataset& dataset, Labels labels, PictureAudit& pictures, int64_t first) {
  std::mutex mutex;
  std::map<int64_t, std::string> problems;
  std::vector<int64_t> counts(labels == Labels::kNone ? 0 : dataset.classes().size());
  int64_t done = 0;
  std::atomic<int64_t> bad_labels = 0;
  for_each_in_parallel(dataset.size(), usable_cores(), [&](int64_t index) {
    std::string problem;
    try {
      pictures.see(first + index, dataset.image(index));
    } catch (const Error& error) {
      problem = error.what();
      if (dynamic_cast<const BadLabels*>(&error) != nullptr) ++bad_labels;
    }
    const std::scoped_lock lock(mutex);
    if (!problem.empty()) {
      problems[index] = problem;
    } else if (labels != Labels::kNone) {
      for (const int64_t label : dataset.labels(index)) ++counts.at(static_cast<size_t>(label));
    }
    if (++done % 200 == 0 && log::terminal_columns() > 0) {
      log::set_status(
          cat("decoding ", log::draw_bar(30, done, dataset.size()), done, "/", dataset.size()));
    }
  });
  log::set_status("");
  // Adding the classes one by one would search them each time.
  std::vector<std::pair<std::string, Json>> classes;
  classes.reserve(counts.size());
  for (size_t i = 0; i < counts.size(); ++i) classes.emplace_back(dataset.classes()[i], counts[i]);
  Json report = {{"samples", dataset.size()},
                 {"classes", Json::object_t(classes.begin(), classes.end())},
                 {"bad", Json::array()},
                 {"bad_labels", bad_labels.load()}};
  for (const auto& problem : problems) report["bad"].push_back(problem.second);
  return report;
}

}  // namespace

Json check_data(FileSystem& files, const ConfigSource& source) {
  const Config given = resolve_defaults(config_for_data(files, source, {"data.bad_images=skip"}));
  ProcessGroup alone{DistEnv()};
  const auto [config, data] = open_data(files, alone, given);
  AuditedData audited = for_audit(files, config, data);
  audit_labels(audited);
  audit_files(audited);
  PictureAudit pictures(audited);
  Json report = {{"train", check_split(*data.train, audited.labels, pictures, 0)}};
  if (data.val) {
    report["val"] = check_split(*data.val, audited.labels, pictures, data.train->size());
  }
  // Bad files fail the check anyway, and a refusal here would keep their list from the user.
  audited.is_under_way =
      std::ranges::any_of(report, [](const Json& split) { return !split.at("bad").empty(); });
  audit_copies(audited, pictures.finish());
  return report;
}

double time_loader(FileSystem& files, const ConfigSource& source, double seconds) {
  constexpr int64_t kBatch = 32;
  const Config given = resolve_defaults(config_for_data(files, source, {"train.epochs=1000000"}));
  ProcessGroup alone{DistEnv()};
  TrainingData opened = open_data(files, alone, given);
  const Config& config = opened.config;
  Splits& data = opened.splits;
  add_caches(files, alone, config, data);
  const auto task = find_task(config).make(config, data.classes, at::kCPU);
  const auto device = make_cpu_device();
  SampleSequence sequence(config, *data.train);
  Loader loader(task->source(*data.train, Split::kTraining), *device,
                loader_options(config, kBatch, usable_cores()));
  loader.start(INT64_MAX,
               [&](int64_t number) { return sequence.take(0, number * kBatch, kBatch); });
  // The first batches wait for the first blocks of shards, and the others are loaded meanwhile.
  for (int64_t batch = 0; batch <= config.data.prefetch; ++batch) loader.next();
  const Stopwatch watch;
  int64_t images = 0;
  while (watch.seconds() < seconds) images += loader.next().front().size(0);
  return static_cast<double>(images) / watch.seconds();
}

void preview_data(FileSystem& files, const ConfigSource& source, int64_t count,
                  const Path& output) {
  const Config given = resolve_for_run(files, config_for_data(files, source, {}), std::nullopt);
  ProcessGroup alone{DistEnv()};
  TrainingData opened = open_data(files, alone, given);
  const Config& config = opened.config;
  Splits& data = opened.splits;
  add_caches(files, alone, config, data);
  const auto task = find_task(config).make(config, data.classes, at::kCPU);
  const auto samples = task->source(*data.train, Split::kTraining);
  const Batch batch = samples->allocate(*make_cpu_device(), count);
  int64_t next = 0;
  for (const SampleRef& sample : SampleSequence(config, *data.train).take(0, 0, count)) {
    samples->load(sample, batch, next++);
  }
  // Each row of the grid is mixed as a micro-batch would be.
  constexpr int64_t kColumns = 8;
  std::vector<Image> images;
  for (int64_t first = 0; first < count; first += kColumns) {
    Batch row;
    for (const at::Tensor& part : batch) row.push_back(part.slice(0, first, first + kColumns));
    for (Image& image : task->preview(row, random_key(config.seed, Purpose::kMixing, 1, first))) {
      images.push_back(std::move(image));
    }
  }
  for (const std::string& problem : task->bad_images().take_new()) log::warn(problem);
  make_lasting_folders(files, output.parent_path());
  replace_file(files, output, encode_png(make_image_grid(images, kColumns)));
  log::info("wrote ", counted(count, "training image"), " to ", output);
}

}  // namespace cairn
