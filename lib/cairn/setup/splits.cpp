#include "cairn/setup/splits.h"

#include <array>
#include <future>

#include "cairn/config/print.h"
#include "cairn/config/reader.h"
#include "cairn/core/log.h"
#include "cairn/data/block_shuffle.h"
#include "cairn/data/levels.h"
#include "cairn/data/masks/masks.h"
#include "cairn/data/python/python_dataset.h"
#include "cairn/data/sources/targets.h"
#include "cairn/data/split/copies.h"
#include "cairn/data/split/groups.h"
#include "cairn/data/split/sides.h"
#include "cairn/data/split/subset.h"
#include "cairn/launch/watchdog.h"
#include "cairn/setup/load_config.h"
#include "cairn/tasks/tasks.h"

namespace cairn {
namespace {

/// Rank 0 does the work for all. Reading the data can take longer than `dist.timeout_s`, so it
/// keeps the others waiting for as long as it makes progress.
std::string wait_for_leader(ProcessGroup& group, const std::function<std::string()>& job) {
  const bool has_waiters = group.is_leader() && group.size() > 1;
  std::future<std::string> work =
      std::async(has_waiters ? std::launch::async : std::launch::deferred, job);
  const auto is_under_way = [&] {
    const uint64_t kicks = watchdog_kicks();
    while (has_waiters &&
           work.wait_for(std::chrono::milliseconds(250)) != std::future_status::ready) {
      if (watchdog_kicks() != kicks) return true;
    }
    return false;
  };
  while (group.broadcast(is_under_way())) {
  }
  std::string result;
  group.on_leader([&] { result = work.get(); });
  return group.broadcast(result);
}

std::unique_ptr<Dataset> open_on_all(ProcessGroup& group, const DatasetSource& source) {
  std::string listing =
      wait_for_leader(group, [&source] { return find_dataset_format(source).listing_of(source); });
  std::unique_ptr<Dataset> dataset;
  group.all_or_none(
      [&] { dataset = find_dataset_format(source).open(source, std::move(listing)); });
  return dataset;
}

/// Its size and fingerprint, which must be rank 0's.
SplitIdentity identify(ProcessGroup& group, const Config& config, const char* key, const Path& path,
                       const Dataset& dataset) {
  SplitIdentity identity;
  group.all_or_none(
      [&] { identity = {.samples = dataset.size(), .fingerprint = dataset.fingerprint()}; });
  const SplitIdentity leaders = group.broadcast(identity);
  group.all_or_none([&] {
    if (identity != leaders) {
      config.refuse_key(key, "(", path, ") has ", describe_split(identity), " here, but ",
                        describe_split(leaders), " on rank 0; every node needs the same data");
    }
  });
  return identity;
}

DatasetSource source_for(FileSystem& files, const Config& config, Split split,
                         const DataUser& run) {
  DatasetSource source = configured_source(files, config, split, find_task(config).labels);
  if (const auto& tensors = find_task(config).tensors) source.tensors = tensors(config);
  source.run_folder = run.folder;
  if (run.checkpoint != nullptr) source.run_classes = run.checkpoint->manifest.run.classes;
  return source;
}

/// Gives the dataset the levels and the masks that the task reads. For the training data of a new
/// run, rank 0 first finds out what they are.
std::unique_ptr<Dataset> interpret(ProcessGroup& group, const DatasetSource& source, Config& config,
                                   std::unique_ptr<Dataset> data) {
  const bool is_new = !source.is_under_way();
  const bool has_mask_files = data->find_field(kMaskFileField) != nullptr;
  const bool has_levels = find_task(config).uses("data.float_levels") &&
                          data->find_field(Field::Kind::kImage) != nullptr;
  if (source.wants_numbers() && data->find_field(Field::Kind::kNumbers) == nullptr) {
    refuse_without_targets(source);
  }
  ClassList classes = source.run_classes.value_or(source.classes);
  if (is_new && source.is_training() && (has_levels || has_mask_files)) {
    const Json found = Json::parse(wait_for_leader(group, [&] {
      Json keys = has_levels ? decide_levels(*data, config) : Json::object();
      const MaskClasses masks = has_mask_files ? survey_masks(source, *data) : MaskClasses();
      if (!masks.values.empty()) keys["data.mask_values"] = masks.values;
      return json_text({{"keys", keys}, {"classes", masks.names}});
    }));
    take_decisions(config, found.at("keys"));
    classes = found.at("classes");
  }
  if (as_python(data.get()) != nullptr) return data;
  data = with_levels(std::move(data), config.data);
  if (!has_mask_files) return data;
  group.all_or_none([&] { data = with_masks(std::move(data), config, classes); });
  if (is_new || !source.run_folder) {  // `eval` may have been given other masks.
    wait_for_leader(group, [&] {
      check_masks(source, *data);
      return "";
    });
  }
  return data;
}

void measure_normalisation(ProcessGroup& group, Config& config, const Dataset& train) {
  const Json found = Json::parse(
      wait_for_leader(group, [&] { return json_text(measure_channels(train, config.data)); }));
  found.at(0).get_to(config.data.mean);
  found.at(1).get_to(config.data.std);
  log::info("preprocessing: measured a mean of ", found.at(0), " and a deviation of ", found.at(1));
}

/// Replaces `splits.train` with the samples that it trains on, and holds out those for
/// `data.val_split`. Returns the hashes of the two sources' contents.
std::array<std::string, 2> divide(ProcessGroup& group, const DatasetSource& source,
                                  Splits& splits) {
  Config& config = *splits.config;
  const Json found = Json::parse(wait_for_leader(group, [&] {
    HashLedger ledger(source.files, config, source.run_folder);
    if (config.data.val_split && !config.data.split_by) {
      config.data.split_by = choose_grouping(*splits.train, config);
    }
    const auto contents = [&](const auto& data) {
      return data && source.run_folder ? hash_contents(*data, ledger) : "";
    };
    // What a program makes has no files to compare.
    const bool validates = (splits.val || config.data.val_split) &&
                           as_python(splits.train.get()) == nullptr &&
                           as_python(splits.val.get()) == nullptr;
    const Json answer = {
        {"keys", {{"data.split_by", config.data.split_by.value_or("auto")}}},
        {"contents", {contents(splits.train), contents(splits.val)}},
        {"sides", validates ? choose_sides(source, *splits.train, splits.val.get(), ledger) : ""}};
    ledger.save();
    return json_text(answer);
  }));
  take_decisions(config, found.at("keys"));
  const auto& sides = found.at("sides").get_ref<const std::string&>();
  splits.leaves_some_out = sides.find(kLeftOut) != std::string::npos ||
                           config.data.split_column.value_or("none") != "none";
  if (sides.find_first_not_of(kTrains) == std::string::npos) return found.at("contents");
  const std::shared_ptr<const Dataset> whole = std::move(splits.train);
  group.all_or_none([&] {
    const std::string fingerprint = whole->fingerprint();
    const auto subset = [&](Side side) {
      std::vector<int64_t> members;
      for (size_t at = sides.find(side); at != std::string::npos; at = sides.find(side, at + 1)) {
        members.push_back(static_cast<int64_t>(at));
      }
      return make_subset(whole, fingerprint, std::move(members));
    };
    splits.train = subset(kTrains);
    if (config.data.val_split) splits.val = subset(kValidates);
  });
  return found.at("contents");
}

/// Without `with_training`, it opens the training data only for `data.val_split`, with the
/// checkpoint's classes.
Splits open_chosen_splits(FileSystem& files, ProcessGroup& group, const Config& given,
                          bool with_training, const DataUser& run) {
  Splits splits;
  splits.config = std::make_shared<Config>(given);
  Config& config = *splits.config;
  if (!with_training) splits.classes = run.checkpoint->manifest.run.classes;
  const auto open = [&](Split split) {
    DatasetSource source = source_for(files, config, split, run);
    source.classes = splits.classes;
    auto dataset = interpret(group, source, config, open_on_all(group, source));
    if (source.labels != Labels::kNone) splits.classes = dataset->classes();
    return dataset;
  };
  const DatasetSource training = source_for(files, config, Split::kTraining, run);
  if (with_training) {
    take_decisions(config, Json::parse(wait_for_leader(group, [&training] {
                     const auto& decide = find_dataset_format(training).decide;
                     return json_text(decide ? decide(training) : Json::object());
                   })));
  }
  if (with_training || config.data.val_split) splits.train = open(Split::kTraining);
  if (config.data.val) splits.val = open(Split::kValidation);
  const auto contents =
      splits.train ? divide(group, training, splits) : std::array<std::string, 2>();
  if (splits.train) {
    splits.identity.train = identify(group, config, "data.train", config.data.train, *splits.train);
    splits.identity.train->contents = contents[0];
  }
  if (splits.val) {
    splits.identity.val = identify(group, config, "data.val",
                                   config.data.val.value_or(config.data.train), *splits.val);
    splits.identity.val->contents = contents.at(config.data.val_split ? 0 : 1);
  }
  return splits;
}

}  // namespace

TrainingData open_data_quietly(FileSystem& files, ProcessGroup& group, const Config& given,
                               const DataUser& run) {
  Splits splits = open_chosen_splits(files, group, given, /*with_training=*/true, run);
  if (run.checkpoint == nullptr) {
    if (splits.config->data.normalise == "measured") {
      measure_normalisation(group, *splits.config, *splits.train);
    }
    take_usual_run(*splits.config, splits.train->size());
  }
  Config config;
  group.all_or_none([&] {
    config = resolve_for_data(*splits.config, splits.train.get());
    require_fitting_images(config, *splits.train);
    if (splits.val) require_fitting_images(config, *splits.val);
  });
  return {.config = std::move(config), .splits = std::move(splits)};
}

TrainingData open_data(FileSystem& files, ProcessGroup& group, const Config& given,
                       const DataUser& run) {
  TrainingData data = open_data_quietly(files, group, given, run);
  const Splits& splits = data.splits;
  log::info("data: ", splits.train->size(), " training and ", splits.val ? splits.val->size() : 0,
            " validation ", as_python(splits.train.get()) != nullptr ? "samples, " : "images, ",
            describe_input(data.config, splits.classes.size()));
  return data;
}

TrainingData open_training_data(FileSystem& files, ProcessGroup& group, const Config& given,
                                const DataUser& run) {
  TrainingData data = open_data(files, group, given, run);
  if (json_text(data.splits.classes).size() > kMaxManifestBytes / 2) {
    given.refuse_key("data.train", "has classes whose names take over ",
                     format_bytes(kMaxManifestBytes / 2),
                     ", which a checkpoint cannot hold; check data.label_column");
  }
  if (data.config.train.global_batch > data.splits.train->size()) {
    given.refuse_key("train.global_batch", "is ", data.config.train.global_batch, ", but ",
                     given.data.train, " has only ", counted(data.splits.train->size(), "sample"),
                     "; lower it");
  }
  if (as_python(data.splits.train.get()) != nullptr) {
    refuse_unless_default(given, {"data.bad_images"}, "a Python dataset");
  }
  return data;
}

AuditedData for_audit(FileSystem& files, const Config& config, const Splits& splits) {
  const auto stored = [](const auto& data) {
    return as_python(data.get()) == nullptr ? data.get() : nullptr;
  };
  return {.files = files,
          .config = config,
          .labels = find_task(config).labels,
          .train = stored(splits.train),
          .val = stored(splits.val),
          .leaves_some_out = splits.leaves_some_out};
}

void audit_on_leader(FileSystem& files, ProcessGroup& group, Device& device, const Config& config,
                     const Splits& splits, bool is_under_way) {
  AuditedData data = for_audit(files, config, splits);
  data.is_under_way = is_under_way;
  data.bind_thread = [&device] { device.bind_thread(); };
  if (data.size() > 0) group.on_leader([&] { audit_data(data); });
}

int64_t shard_buffer_bytes(const Config& config, const Splits& splits) {
  int64_t bytes = splits.train->buffer_bytes();
  if (!splits.train->blocks().empty()) bytes += ShuffleShape(config, *splits.train).kept_bytes;
  return bytes + (config.data.val ? splits.val->buffer_bytes() : 0);
}

int64_t worker_bytes(const Splits& splits, int64_t workers, int64_t batch) {
  int64_t bytes = 0;
  for (const Dataset* data : {splits.train.get(), splits.val.get()}) {
    if (const PythonDataset* const python = as_python(data)) {
      bytes += python->worker_bytes(std::max<int64_t>(workers, 1), batch);
    }
  }
  return bytes;
}

Splits open_validation_split(FileSystem& files, ProcessGroup& group, const Config& config,
                             const Checkpoint& checkpoint) {
  if (!config.data.val && !config.data.val_split) {
    refuse("this run has no validation data; name some with --data");
  }
  Splits splits = open_chosen_splits(files, group, config, /*with_training=*/false,
                                     {.folder = {}, .checkpoint = &checkpoint});
  group.all_or_none([&] { require_fitting_images(config, *splits.val); });
  const std::optional<SplitIdentity>& held_out = checkpoint.manifest.run.data.val;
  if (config.data.val_split && splits.identity.val != held_out) {
    refuse("data.val_split now holds out ", describe_split(splits.identity.val), " of ",
           config.data.train, ", but the run held out ", describe_split(held_out),
           ", so it may have trained on these; put the data back as it was, or name other images "
           "with --data");
  }
  return splits;
}

void add_caches(FileSystem& files, ProcessGroup& group, const Config& config, Splits& splits) {
  const auto add = [&](std::unique_ptr<Dataset>& dataset, Split split) {
    const auto& shape_of = find_task(config).cached_shape;
    const auto shape = shape_of ? shape_of(config, split) : std::nullopt;
    if (!dataset || !shape || as_python(dataset.get()) != nullptr) return;
    dataset = with_cache(std::move(dataset), {.files = files,
                                              .config = config,
                                              .split = split,
                                              .shape = *shape,
                                              .reports = group.env().local_rank == 0});
  };
  add(splits.train, Split::kTraining);
  add(splits.val, Split::kValidation);
}

std::string describe_split(const std::optional<SplitIdentity>& identity) {
  if (!identity) return "none";
  return cat(counted(identity->samples, "sample"), " (fingerprint ", identity->fingerprint,
             identity->contents.empty() ? "" : ", contents ", identity->contents, ")");
}

}  // namespace cairn
