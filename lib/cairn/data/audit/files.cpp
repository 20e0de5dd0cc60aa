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
  log::warn("the training data has images from the folders of several splits, such as ",
            data.at(examples.begin()->second), " and ", data.at(examples.rbegin()->second),
            "; unless that is meant, set data.train to the training split alone");
}

/// Finds images that lie beside those that a table or a list names, and are in neither split.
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
  Findings unlisted;
  for (const Path& folder : folders) {
    if (info_if_possible(data.files, folder).kind != FileInfo::Kind::kFolder) continue;
    for (const std::string& name : data.files.list(folder)) {
      if (is_hidden(name) || !rank_of_extension(data.config.data, name)) continue;
      if (!listed.contains(hash_number((folder / name).native()))) unlisted.add(folder / name);
    }
  }
  unlisted.warn(cat(data.config.data.train, " leaves out ", counted(unlisted.count(), "image"),
                    " beside those that it names"),
                "add any that are meant to be used");
}

void audit_shuffle(const AuditedData& data) {
  const ShuffleShape shape(data.config, *data.train);
  if (data.config.data.sampler != "shuffle") {
    log::warn(
        "data.sampler is not `shuffle`, so the shards may be read in a random order, which is "
        "slow");
  } else if (!shape.is_whole && shape.mixed_blocks < ShuffleShape::kBlocksInLane) {
    log::warn(data.config.data.train, ": only ",
              counted(std::max<int64_t>(shape.mixed_blocks, 1), "block is", "blocks are"),
              " shuffled at a time, which is too few if the shards are sorted; raise "
              "data.shuffle_window, ",
              "or write smaller row groups");
  }
}

}  // namespace

void audit_files(const AuditedData& data) {
  if (data.train == nullptr) return;
  if (!data.train->blocks().empty()) audit_shuffle(data);
  if (!is_loose_files(data.train)) return;
  audit_split_folders(data);
  if (data.files.is_file(data.config.data.train)) audit_unlisted_images(data);
}

}  // namespace cairn
