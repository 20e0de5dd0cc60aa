#include <map>
#include <set>
#include <unordered_set>

#include "cairn/core/hash.h"
#include "cairn/data/audit/audit.h"
#include "cairn/data/block_shuffle.h"
#include "cairn/data/sources/image_listing.h"

namespace cairn {
namespace {

bool is_loose_files(const Dataset* data) {
  return data != nullptr && data->has_image_stamps() && data->blocks().empty();
}

/// The folder above train/ and test/ is a dataset too, with both of them in it.
void audit_split_folders(const AuditedData& data) {
  std::map<std::string_view, int64_t> examples;
  std::string last_folder;
  for (int64_t index = 0; index < data.train->size(); ++index) {
    std::string folder = data.train->sample_name(index);
    folder.erase(folder.rfind('/') + 1);
    if (folder == last_folder || folder.starts_with('/')) continue;
    last_folder = folder;
    for (const Path& part : Path(folder)) {
      const bool is_class =
          data.labels == Labels::kClass && !data.train->classes().empty() &&
          part == data.train->classes().at(static_cast<size_t>(data.train->label(index)));
      if (!is_class && !split_named(part.native()).empty()) {
        examples.emplace(split_named(part.native()), index);
      }
    }
  }
  if (examples.size() < 2) return;
  const DataConfig& config = data.config.data;
  const bool is_chosen = !config.more_train.empty() || !data.files.is_folder(config.train);
  doubt(data.is_under_way || is_chosen,
        "the training data has images from the folders of several splits, such as ",
        data.at(examples.begin()->second), " and ", data.at(examples.rbegin()->second),
        "; set data.train to the training split alone, or to a list of the splits that are meant");
}

/// Opens the lists of test images beside the training list, as far as they can be read like it.
std::vector<std::unique_ptr<Dataset>> open_test_lists(const AuditedData& data) {
  DatasetSource source = configured_source(data.files, data.config, Split::kTraining, data.labels);
  const Path train = absolute_path(source.path);
  source.more_paths.clear();
  source.is_part = true;
  std::vector<std::unique_ptr<Dataset>> lists;
  for (const std::string& name : data.files.list(train.parent_path())) {
    if (split_named(name) != "test" || extension_of(name) != extension_of(train.native())) continue;
    source.path = train.parent_path() / name;
    refusal_of([&] { lists.push_back(open_dataset(source)); });
  }
  return lists;
}

/// Finds images that lie beside those that a table or a list names, and are in no split.
void audit_unlisted_images(const AuditedData& data) {
  const auto normal = [](const Path& path) {
    return is_bucket_path(path) ? path : path.lexically_normal();
  };
  std::unordered_set<uint64_t> listed;
  std::set<Path> folders;
  for (int64_t sample = 0; sample < data.size(); ++sample) {
    const SamplePlace place = data.at(sample);
    if (sample == data.train_size() && !is_loose_files(data.val)) break;
    const Path path = normal(place.data->sample_origin(place.index));
    listed.insert(hash_number(path.native()));
    folders.insert(path.parent_path());
  }
  std::vector<Path> others;
  for (const Path& folder : folders) {
    if (info_if_possible(data.files, folder).kind != FileInfo::Kind::kFolder) continue;
    for (const std::string& name : data.files.list(folder)) {
      if (is_hidden(name) || !rank_of_extension(data.config.data, name)) continue;
      if (!listed.contains(hash_number((folder / name).native()))) others.push_back(folder / name);
    }
  }
  if (others.empty()) return;
  for (const std::unique_ptr<Dataset>& tests : open_test_lists(data)) {
    for (int64_t index = 0; index < tests->size(); ++index) {
      listed.insert(hash_number(normal(tests->sample_origin(index)).native()));
    }
  }
  Findings unlisted;
  for (const Path& path : others) {
    if (!listed.contains(hash_number(path.native()))) unlisted.add(path);
  }
  unlisted.warn(cat(data.config.data.train, " leaves out ", counted(unlisted.count(), "image"),
                    " beside those that it names"),
                "add any that are meant to be used");
}

/// Returns how far the blocks are from a random order, where 1 is a single class in each.
double sortedness(const Dataset& data) {
  const std::vector<SampleBlock> blocks = data.blocks();
  // It compares how often two samples have the same class, within a block and in all the data.
  const auto share_alike = [](const auto& counts, int64_t total) {
    double pairs = 0;
    for (const auto& entry : counts) {
      pairs += static_cast<double>(entry.second * (entry.second - 1));
    }
    return total < 2 ? 0 : pairs / static_cast<double>(total) / static_cast<double>(total - 1);
  };
  std::map<int64_t, int64_t> all;
  double within = 0;
  for (size_t block = 0; block < blocks.size(); ++block) {
    const int64_t end = block + 1 < blocks.size() ? blocks[block + 1].first : data.size();
    std::map<int64_t, int64_t> own;
    for (int64_t index = blocks[block].first; index < end; ++index) {
      ++own[data.label(index)];
      ++all[data.label(index)];
    }
    within += share_alike(own, end - blocks[block].first) / static_cast<double>(blocks.size());
  }
  const double by_chance = share_alike(all, data.size());
  return by_chance < 1 ? (within - by_chance) / (1 - by_chance) : 0;
}

void audit_shuffle(const AuditedData& data) {
  const ShuffleShape shape(data.config, *data.train);
  if (data.config.data.sampler != "shuffle") {
    log::warn(
        "data.sampler is not `shuffle`, so the shards may be read in a random order, which is "
        "slow");
    return;
  }
  if (shape.is_whole || shape.mixed_blocks >= ShuffleShape::kBlocksInLane) return;
  const int64_t mixed = std::max<int64_t>(shape.mixed_blocks, 1);
  const bool knows_order = data.labels == Labels::kClass;
  if (knows_order &&
      sortedness(*data.train) * ShuffleShape::kBlocksInLane < static_cast<double>(2 * mixed)) {
    return;
  }
  doubt(data.is_under_way || data.config.data.shuffle_window || !knows_order,
        data.config.data.train, ": only ", counted(mixed, "block is", "blocks are"),
        " shuffled at a time, which is too few ",
        knows_order ? "since the shards are sorted by class" : "if the shards are sorted",
        "; shuffle them with `cairn data pack`, write smaller row groups, or raise "
        "data.shuffle_window");
}

}  // namespace

void audit_files(const AuditedData& data) {
  if (data.train == nullptr) return;
  if (!data.train->blocks().empty()) audit_shuffle(data);
  if (!is_loose_files(data.train)) return;
  audit_split_folders(data);
  if (data.files.is_file(data.config.data.train) && !data.leaves_some_out) {
    audit_unlisted_images(data);
  }
}

}  // namespace cairn
