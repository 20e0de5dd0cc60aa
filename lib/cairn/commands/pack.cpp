#include <algorithm>
#include <iomanip>

#include "cairn/commands/commands.h"
#include "cairn/commands/data_config.h"
#include "cairn/core/host.h"
#include "cairn/core/log.h"
#include "cairn/core/parallel.h"
#include "cairn/core/text_file.h"
#include "cairn/data/bad_images.h"
#include "cairn/data/sources/shards/shard_paths.h"
#include "cairn/formats/raster.h"
#include "cairn/formats/shard.h"
#include "cairn/setup/load_config.h"
#include "cairn/setup/splits.h"
#include "cairn/tasks/tasks.h"

namespace cairn {
namespace {

constexpr const char* kClassFileName = "classes.txt";

/// WebDataset ends a sample's key at the first dot.
std::string key_for(const std::string& name) {
  std::string key = name.substr(std::min(name.find_first_not_of("/._"), name.size()));
  std::ranges::replace(key, '.', '_');
  return key.empty() || key.ends_with('/') ? key + "image" : key;
}

/// The bytes must be those of an image that can be decoded.
const char* extension_for(std::string_view bytes) {
  if (bytes.starts_with("\xff\xd8")) return ".jpg";
  if (bytes.starts_with("\x89PNG")) return ".png";
  if (bytes.starts_with("RIFF")) return ".webp";
  if (is_npy(bytes)) return ".npy";
  return bytes.starts_with("BM") ? ".bmp" : ".tif";
}

std::string lines_of_classes(const ClassList& classes, const std::string& source) {
  for (const std::string& name : classes) {
    if (name.empty() || trimmed(name) != name || name.find_first_of("\r\n") != std::string::npos) {
      refuse(source, ": the class ", in_quotes(name), " cannot be a line of ", kClassFileName,
             "; rename it without line breaks, and without spaces at its ends");
    }
  }
  return join(classes, "\n") + "\n";
}

int64_t usual_shard_samples(const Dataset& data) {
  constexpr int64_t kShardBytes = int64_t{256} << 20;
  constexpr int64_t kBytesBesideImage = 2048;
  int64_t bytes = 0;
  for (int64_t index = 0; index < data.size(); ++index) bytes += data.stored_bytes(index);
  return std::max<int64_t>(kShardBytes / (bytes / data.size() + kBytesBesideImage), 1);
}

class ShardWriter {
 public:
  ShardWriter(const Config& config, const Dataset& data, bool keeps_order)
      : data_(data),
        labels_(find_task(config).labels),
        bad_images_(config.data.bad_images == "skip") {
    if (!keeps_order) order_.emplace(config, data);
  }

  /// Writes the samples at the positions from `first` up to `end`.
  void write(int64_t first, int64_t end, WritableFile& out) {
    constexpr int64_t kAtOnce = 64;
    const auto fill = [&](const TarMemberSink& add) {
      for (int64_t position = first; position < end; position += kAtOnce) {
        for (const Sample& sample : read(position, std::min(kAtOnce, end - position))) {
          if (sample.image.empty()) continue;
          // Samples that follow each other need keys that differ.
          last_key_ = sample.key == last_key_ ? sample.key + "_" : sample.key;
          add(last_key_ + extension_for(sample.image), sample.image);
          add(last_key_ +
                  (labels_ == Labels::kMask ? cat(".mask", extension_for(sample.label)) : ".cls"),
              sample.label);
          if (!sample.group.empty()) add(last_key_ + ".group", sample.group);
          ++written_;
        }
        for (const std::string& problem : bad_images_.take_new()) log::warn(problem);
      }
    };
    write_tar(fill, [&out](std::string_view bytes) { out.append(bytes); });
  }

  int64_t written() const { return written_; }

 private:
  struct Sample {
    std::string key;
    std::string image;  ///< Empty for one that is skipped.
    std::string label;
    std::string group;
  };

  std::string label_of(int64_t index) const {
    if (labels_ == Labels::kClass) return cat(data_.label(index));
    if (labels_ == Labels::kClasses) return json_text(data_.labels(index));
    if (labels_ == Labels::kNumbers) return json_text(data_.targets(index));
    data_.image_and_mask(index);
    return std::get<std::string>(data_.value(index, kMaskFileField));
  }

  std::vector<Sample> read(int64_t first, int64_t count) {
    const std::vector<SampleRef> drawn =
        order_ ? order_->take(0, first, count) : std::vector<SampleRef>();
    std::vector<Sample> samples(static_cast<size_t>(count));
    for_each_in_parallel(count, usable_cores(), [&](int64_t i) {
      const int64_t index = order_ ? drawn[static_cast<size_t>(i)].index : first + i;
      bad_images_.attempt([&] {
        data_.image(index);
        samples[static_cast<size_t>(i)] = {
            .key = key_for(data_.sample_name(index)),
            .image = data_.image_file(index),
            .label = label_of(index),
            .group = data_.find_field(kGroupField) == nullptr
                         ? ""
                         : std::get<std::string>(data_.value(index, kGroupField))};
      });
    });
    return samples;
  }

  const Dataset& data_;
  Labels labels_;
  std::optional<SampleSequence> order_;
  BadImages bad_images_;
  std::string last_key_;
  int64_t written_ = 0;
};

}  // namespace

void pack_data(FileSystem& files, const PackRequest& request) {
  const Config given = resolve_defaults(
      config_for_data(files, request,
                      {"data.val=null", "data.val_split=null", "data.fold=null",
                       "data.sampler=shuffle", "train.patience=null", "train.epochs=1"}));
  if (const Labels labels = find_task(given).labels;
      labels == Labels::kNone || labels == Labels::kBoxes) {
    given.refuse_key("task", "is ", given.task,
                     ", but `data pack` writes data for classifiers, regression and segmentation");
  }
  const Path& folder = request.output;
  for (const std::string& name : files.is_folder(folder) ? files.list(folder) : ClassList()) {
    if (name == kClassFileName || (is_shard_name(name) && !name.starts_with('.'))) {
      refuse(folder, " already has ", name, "; choose a new folder");
    }
  }
  ProcessGroup alone{DistEnv()};
  const auto [config, splits] = open_data(files, alone, given);
  audit_data(for_audit(files, config, splits));
  const Dataset& data = *splits.train;
  ClassList names = data.classes();
  for (size_t label = 0; const std::string& value : config.data.mask_values.value_or(ClassList())) {
    if (!parse_integer(value)) names.at(label) += " " + value;
    ++label;
  }
  const std::string classes = lines_of_classes(names, config.data.train);
  const int64_t each = request.shard_samples.value_or(usual_shard_samples(data));
  const int64_t shards = (data.size() + each - 1) / each;

  make_lasting_folders(files, folder);
  ShardWriter writer(config, data, request.keeps_order);
  std::vector<Path> made{folder / kClassFileName};
  try {
    replace_file(files, made.back(), classes);
    for (int64_t shard = 0; shard < shards; ++shard) {
      // By these names, a reader notices a set that is not complete.
      made.push_back(folder / cat("shard-", std::setfill('0'), std::setw(5), shard, "-of-",
                                  std::setw(5), shards, ".tar"));
      replace_file(files, made.back(), [&](WritableFile& out) {
        writer.write(shard * data.size() / shards, (shard + 1) * data.size() / shards, out);
      });
      log::info("wrote ", made.back());
    }
  } catch (const Error&) {
    for (const Path& path : made) files.remove(path);
    throw;
  }
  log::info("packed ", counted(writer.written(), "image"), " into ", counted(shards, "shard"),
            "; train on them with data.train: ", folder);
}

}  // namespace cairn
