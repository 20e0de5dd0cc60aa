#include "cairn/setup/holdout_guard.h"

#include <algorithm>
#include <set>

#include "cairn/core/file_names.h"
#include "cairn/core/hash.h"
#include "cairn/data/sources/sections.h"

namespace cairn {
namespace {

/// Each has the length of a sample's file in its upper half, and its `split_key` in the lower.
using SampleIds = std::vector<uint64_t>;

struct HoldoutRecord {
  SampleIds trained;
  SampleIds held_out;
};

SampleIds ids_of(const Dataset& data) {
  SampleIds ids(static_cast<size_t>(data.size()));
  for (int64_t index = 0; uint64_t& id : ids) {
    id = uint64_t{data.stored_bytes(index)} << 32U | data.split_key(index);
    ++index;
  }
  std::ranges::sort(ids);
  return ids;
}

std::optional<HoldoutRecord> read_holdout(FileSystem& files, const Path& path) {
  if (!files.is_file(path)) return std::nullopt;
  const std::string bytes = read_file(files, path, uint64_t{1} << 40U);
  constexpr size_t kChecksumLength = 16;
  if (bytes.size() < kChecksumLength) return std::nullopt;
  std::string_view rest = std::string_view(bytes).substr(kChecksumLength);
  if (!bytes.starts_with(hash_hex(rest))) return std::nullopt;
  return HoldoutRecord{.trained = take_section<SampleIds>(rest),
                       .held_out = take_section<SampleIds>(rest)};
}

/// Whether a sample that is held out now was trained on, or could be such a one under a new name.
bool scores_trained_images(const HoldoutRecord& before, const HoldoutRecord& now) {
  const auto has = [](const SampleIds& ids, uint64_t id) {
    return std::ranges::binary_search(ids, id);
  };
  std::set<uint64_t> vanished_lengths;
  for (const uint64_t id : before.trained) {
    if (!has(now.trained, id)) vanished_lengths.insert(id >> 32U);
  }
  return std::ranges::any_of(now.held_out, [&](uint64_t id) {
    return !has(before.held_out, id) &&
           (has(before.trained, id) || vanished_lengths.contains(id >> 32U));
  });
}

}  // namespace

void guard_holdout(FileSystem& files, const Config& config, const Splits& data,
                   const std::optional<Checkpoint>& checkpoint) {
  const Path path = Path(config.output) / kHoldoutName;
  const bool is_changed = checkpoint && checkpoint->manifest.run.data != data.identity;
  const auto before = checkpoint ? read_holdout(files, path) : std::nullopt;
  if (before && !is_changed) return;
  HoldoutRecord now{.trained = ids_of(*data.train), .held_out = ids_of(*data.val)};
  if (is_changed && (!before || scores_trained_images(*before, now))) {
    config.refuse_key("data.val_split", before ? "would" : "could", " now hold out images of ",
                      config.data.train,
                      " that this run has trained on, which makes the scores too good; undo the "
                      "change, or score on other images with data.val");
  }
  if (before) {
    SampleIds ever;
    std::ranges::set_union(before->trained, now.trained, std::back_inserter(ever));
    now.trained = std::move(ever);
  }
  std::string bytes;
  pack_section(bytes, now.trained);
  pack_section(bytes, now.held_out);
  replace_file(files, path, hash_hex(bytes) + bytes);
}

}  // namespace cairn
