#include <mutex>

#include "cairn/commands/commands.h"
#include "cairn/commands/data_config.h"
#include "cairn/core/host.h"
#include "cairn/core/log.h"
#include "cairn/core/parallel.h"
#include "cairn/core/random.h"
#include "cairn/core/stopwatch.h"
#include "cairn/data/loader.h"
#include "cairn/data/python/python_dataset.h"
#include "cairn/device/device.h"
#include "cairn/image/grid.h"
#include "cairn/setup/load_config.h"
#include "cairn/setup/splits.h"
#include "cairn/tasks/tasks.h"

namespace cairn {
namespace {

/// Reads all of a sample, and returns its classes.
std::vector<int64_t> load_for_check(const Dataset& dataset, int64_t index, PictureAudit& pictures,
                                    int64_t first) {
  const bool has_masks = dataset.find_field(Field::Kind::kMask) != nullptr;
  if (const PythonDataset* const python = as_python(&dataset)) {
    const Draw draw = python->draw(std::array{python->unaugmented(index)});
    for (const Field& field : draw.fields()) draw.read(0, field);
    if (has_masks) draw.image_and_mask(0);
    return draw.labels(0);
  }
  pictures.see(first + index,
               has_masks ? dataset.image_and_mask(index).first : dataset.image(index));
  return dataset.labels(index);
}

/// `first` is the number that the audit gives to the dataset's first sample.
Json check_split(const Dataset& dataset, Labels labels, PictureAudit& pictures, int64_t first) {
  std::mutex mutex;
  std::map<int64_t, std::string> problems;
  std::vector<int64_t> counts(
      labels == Labels::kNone || labels == Labels::kNumbers ? 0 : dataset.classes().size());
  int64_t done = 0;
  std::atomic<int64_t> bad_labels = 0;
  for_each_in_parallel(dataset.size(), usable_cores(), [&](int64_t index) {
    std::string problem;
    std::vector<int64_t> found;
    try {
      found = load_for_check(dataset, index, pictures, first);
    } catch (const Error& error) {
      problem = error.what();
      if (dynamic_cast<const BadLabels*>(&error) != nullptr) ++bad_labels;
    }
    const std::scoped_lock lock(mutex);
    if (!problem.empty()) {
      problems[index] = problem;
    } else if (labels != Labels::kNone) {
      for (const int64_t label : found) ++counts.at(static_cast<size_t>(label));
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
                 {"bad_labels", bad_labels.load()},
                 {"python", as_python(&dataset) != nullptr}};
  for (const auto& problem : problems) report["bad"].push_back(problem.second);
  return report;
}

}  // namespace

Json check_data(FileSystem& files, const ConfigSource& source) {
  const Config given = resolve_defaults(config_for_data(files, source, {"data.bad_images=skip"}));
  ProcessGroup alone{DistEnv()};
  const auto [config, data] = open_data(files, alone, given);
  AuditedData audited = for_audit(files, config, data);
  if (audited.size() > 0) {
    audit_labels(audited);
    audit_files(audited);
  }
  PictureAudit pictures(audited);
  Json report = {{"train", check_split(*data.train, audited.labels, pictures, 0)}};
  if (data.val) {
    report["val"] = check_split(*data.val, audited.labels, pictures, audited.train_size());
  }
  // Bad files fail the check anyway, and a refusal here would keep their list from the user.
  audited.is_under_way =
      std::ranges::any_of(report, [](const Json& split) { return !split.at("bad").empty(); });
  if (audited.size() > 0) audit_copies(audited, pictures.finish());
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
  const auto device = make_cpu_device();
  Batch batch = samples->allocate(*device, count);
  samples->load(SampleSequence(config, *data.train).take(0, 0, count), *device, batch, 0);
  for (size_t part = 0; const Task::TensorSpec& spec : task->batch_spec()) {
    const at::Tensor& tensor = batch[part++];
    if (spec.field.empty() || tensor.numel() == 0 || tensor.is_complex()) continue;
    const at::Tensor values = tensor.to(at::kDouble);
    log::info(spec.field, ": ", tensor.sizes(), " of ", c10::getDtypeNames(spec.type).first,
              ", from ", values.min().item<double>(), " to ", values.max().item<double>());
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
  if (images.empty()) {
    log::info("the samples have no image to draw");
    return;
  }
  make_lasting_folders(files, output.parent_path());
  replace_file(files, output, encode_png(make_image_grid(images, kColumns)));
  log::info("wrote ", counted(count, "training image"), " to ", output);
}

}  // namespace cairn
