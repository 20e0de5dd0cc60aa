#include "cairn/setup/splits.h"

#include <future>

#include "cairn/config/print.h"
#include "cairn/core/log.h"
#include "cairn/data/block_shuffle.h"
#include "cairn/data/holdout.h"
#include "cairn/launch/watchdog.h"
#include "cairn/setup/load_config.h"
#include "cairn/tasks/tasks.h"

namespace cairn {
namespace {

/// Rank 0 lists the source for all. Indexing shards can take longer than `dist.timeout_s`, so it
/// keeps the others waiting for as long as it makes progress.
std::string list_on_leader(ProcessGroup& group, const DatasetSource& source) {
  const auto list = [&source] { return find_dataset_format(source).listing_of(source); };
  const bool has_waiters = group.is_leader() && group.size() > 1;
  std::future<std::string> work =
      std::async(has_waiters ? std::launch::async : std::launch::deferred, list);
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
  std::string listing;
  group.on_leader([&] { listing = work.get(); });
  return group.broadcast(std::move(listing));
}

std::unique_ptr<Dataset> open_on_all(ProcessGroup& group, const DatasetSource& source) {
  std::string listing = list_on_leader(group, source);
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

Splits open_chosen_splits(FileSystem& files, ProcessGroup& group, const Config& config,
                          ClassList classes, bool with_training,
                          const std::optional<Path>& run_folder) {
  const Labels labels = find_task(config).labels;
  const auto open = [&](Split split) {
    DatasetSource source = configured_source(files, config, split, labels);
    source.classes = classes;
    source.run_folder = run_folder;
    auto dataset = open_on_all(group, source);
    if (labels != Labels::kNone) classes = dataset->classes();
    return dataset;
  };
  Splits splits;
  if (config.data.val_split) {
    const std::shared_ptr<const Dataset> whole = open(Split::kTraining);
    group.all_or_none([&] {
      Holdout sides = hold_out(whole, config, labels);
      splits.train = std::move(sides.train);
      splits.val = std::move(sides.val);
    });
  } else {
    if (with_training) splits.train = open(Split::kTraining);
    if (config.data.val) splits.val = open(Split::kValidation);
  }
  splits.classes = classes;
  if (splits.train) {
    splits.identity.train = identify(group, config, "data.train", config.data.train, *splits.train);
  }
  if (splits.val) {
    splits.identity.val = identify(group, config, "data.val",
                                   config.data.val.value_or(config.data.train), *splits.val);
  }
  return splits;
}

}  // namespace

TrainingData open_data(FileSystem& files, ProcessGroup& group, const Config& given,
                       const std::optional<Path>& run_folder) {
  Splits splits = open_chosen_splits(files, group, given, {}, /*with_training=*/true, run_folder);
  Config config;
  group.all_or_none([&] { config = resolve_for_data(given, splits.train.get()); });
  log::info("data: ", splits.train->size(), " training and ", splits.val ? splits.val->size() : 0,
            " validation images, ", describe_input(config, splits.classes.size()));
  return {.config = std::move(config), .splits = std::move(splits)};
}

TrainingData open_training_data(FileSystem& files, ProcessGroup& group, const Config& given,
                                const std::optional<Path>& run_folder) {
  TrainingData data = open_data(files, group, given, run_folder);
  if (given.train.global_batch > data.splits.train->size()) {
    given.refuse_key("train.global_batch", "is ", given.train.global_batch, ", but ",
                     given.data.train, " has only ", counted(data.splits.train->size(), "image"),
                     "; lower it");
  }
  return data;
}

AuditedData for_audit(FileSystem& files, const Config& config, const Splits& splits) {
  return {.files = files,
          .config = config,
          .labels = find_task(config).labels,
          .train = splits.train.get(),
          .val = splits.val.get()};
}

void audit_on_leader(FileSystem& files, ProcessGroup& group, Device& device, const Config& config,
                     const Splits& splits) {
  AuditedData data = for_audit(files, config, splits);
  data.bind_thread = [&device] { device.bind_thread(); };
  group.on_leader([&] { audit_data(data); });
}

int64_t shard_buffer_bytes(const Config& config, const Splits& splits) {
  int64_t bytes = splits.train->buffer_bytes();
  if (!splits.train->blocks().empty()) bytes += ShuffleShape(config, *splits.train).kept_bytes;
  return bytes + (config.data.val ? splits.val->buffer_bytes() : 0);
}

Splits open_validation_split(FileSystem& files, ProcessGroup& group, const Config& config,
                             ClassList classes) {
  if (!config.data.val && !config.data.val_split) {
    refuse("this run has no validation data; name some with --data");
  }
  return open_chosen_splits(files, group, config, std::move(classes), /*with_training=*/false,
                            /*run_folder=*/{});
}

void add_caches(FileSystem& files, ProcessGroup& group, const Config& config, Splits& splits) {
  const auto add = [&](std::unique_ptr<Dataset>& dataset, Split split) {
    const auto& shape_of = find_task(config).cached_shape;
    const auto shape = shape_of ? shape_of(config, split) : std::nullopt;
    if (!dataset || !shape) return;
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
  return cat(counted(identity->samples, "image"), " (fingerprint ", identity->fingerprint, ")");
}

}  // namespace cairn
