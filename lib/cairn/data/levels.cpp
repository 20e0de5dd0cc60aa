#include "cairn/data/levels.h"

#include <cmath>
#include <map>

#include "cairn/core/host.h"
#include "cairn/data/mapped_dataset.h"
#include "cairn/data/sources/image_listing.h"
#include "cairn/formats/raster.h"
#include "cairn/launch/watchdog.h"

namespace cairn {
namespace {

class LevelsDataset final : public WrappedDataset {
 public:
  LevelsDataset(std::unique_ptr<Dataset> source, const DataConfig& config)
      : WrappedDataset(std::move(source)),
        channels_(config.input_channels()),
        white_(config.white_level) {}

  FieldValue read(int64_t index, const Field& field) const override {
    if (field.kind != Field::Kind::kImage) return inner().read(index, field);
    const std::string bytes = image_file(index);
    return decode_file(sample_origin(index),
                       [&] { return decode_levels(bytes, channels_, white_); });
  }
  Excerpt excerpt(int64_t index, const CropRequest& request) const override {
    return {image(index), request};
  }

 private:
  int64_t channels_;
  WhiteLevel white_;
};

struct FileDepth {
  int64_t channels = Image::kChannels;
  bool is_deep = false;
};

/// Grey counts as RGB, and transparency as no channel. It is empty for a bad file.
std::optional<FileDepth> depth_of(const Dataset& data, int64_t index, ChannelHint hint) {
  const std::string extension = extension_of(data.sample_name(index));
  if (extension.starts_with("jp") || extension == "webp" || extension == "bmp") return FileDepth();
  try {
    const std::string bytes = data.image_file(index);
    const Raster raster = decode_file(Path(), [&] { return decode_raster(bytes, hint); });
    const int64_t channels = raster.values.channels - (raster.has_transparency() ? 1 : 0);
    return FileDepth{.channels = channels == 1 ? Image::kChannels : channels,
                     .is_deep = raster.values.was_deep};
  } catch (const BadImage&) {
    return std::nullopt;  // Training deals with it as data.bad_images says.
  }
}

/// The number of values, and for each channel their mean and their squared distances from it.
struct Moments {
  explicit Moments(size_t channels) : means(channels), squares(channels) {}
  explicit Moments(const Image& image) : Moments(static_cast<size_t>(image.channels)) {
    count = static_cast<double>(image.size().area());
    for (size_t c = 0; c < means.size(); ++c) {
      for (size_t at = c; at < image.levels.size(); at += means.size()) {
        means[c] += image.levels[at];
      }
      means[c] /= count;
      for (size_t at = c; at < image.levels.size(); at += means.size()) {
        squares[c] += (image.levels[at] - means[c]) * (image.levels[at] - means[c]);
      }
    }
  }

  void add(const Moments& other) {
    if (other.count == 0) return;
    const double share = other.count / (count + other.count);
    for (size_t c = 0; c < means.size(); ++c) {
      const double gap = other.means[c] - means[c];
      squares[c] += other.squares[c] + gap * gap * count * share;
      means[c] += gap * share;
    }
    count += other.count;
  }

  double count = 0;
  std::vector<double> means;
  std::vector<double> squares;
};

}  // namespace

Json decide_levels(const Dataset& data, const Config& config) {
  constexpr int64_t kSampled = 32;
  const DataConfig& given = config.data;
  if (given.float_levels == false) return Json::object();
  const std::vector<int64_t> indices = some_samples(data, data.has_image_stamps() ? kSampled : 0);
  std::vector<std::optional<FileDepth>> depths(indices.size());
  for_each_watched(std::ssize(indices), std::min(usable_cores(), 4), [&](int64_t number) {
    const auto place = static_cast<size_t>(number);
    depths[place] = depth_of(data, indices[place], given.channels);
  });
  std::map<int64_t, int64_t> votes{{Image::kChannels, 0}};
  bool is_deep = false;
  for (const auto& depth : depths) {
    if (!depth) continue;
    ++votes[depth->channels];
    is_deep = is_deep || depth->is_deep;
  }
  const auto& prepared = data.find_field(Field::Kind::kImage)->prepared;
  const int64_t commonest =
      std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
  const int64_t channels = given.channels.value_or(prepared ? prepared->second : commonest);
  if (channels == Image::kChannels && !is_deep && !given.has_levels()) return Json::object();

  Json keys = {{"data.float_levels", true}};
  if (channels != Image::kChannels) keys["data.channels"] = channels;
  const auto is_typed = [&config](const char* key) {
    return config.is_set(key) && !config.is_from_model(key);
  };
  if (!prepared && !is_typed("data.mean") && !is_typed("data.std")) {
    keys["data.normalise"] = "measured";
  }
  return keys;
}

std::unique_ptr<Dataset> with_levels(std::unique_ptr<Dataset> data, const DataConfig& config) {
  if (!config.has_levels()) return data;
  return std::make_unique<LevelsDataset>(std::move(data), config);
}

Image read_image(FileSystem& files, const Path& path, const DataConfig& config) {
  if (!config.has_levels()) return read_image(files, path, config.white_level);
  const std::string bytes = read_image_file(files, path);
  return decode_file(
      path, [&] { return decode_levels(bytes, config.input_channels(), config.white_level); });
}

std::array<std::vector<double>, 2> measure_channels(const Dataset& data, const DataConfig& config) {
  constexpr int64_t kSampled = 256;
  const std::vector<int64_t> indices = some_samples(data, kSampled);
  Moments all(static_cast<size_t>(config.input_channels()));
  std::vector each(indices.size(), all);
  for_each_watched(std::ssize(indices), std::min(usable_cores(), 4), [&](int64_t number) {
    const auto place = static_cast<size_t>(number);
    try {
      each[place] = Moments(to_levels(data.image(indices[place]), config.input_channels()));
    } catch (const BadImage&) {
      return;  // Training deals with it as data.bad_images says.
    }
  });
  for (const Moments& one : each) all.add(one);
  if (all.count == 0) data.image(0);  // It says what is wrong.
  std::vector<double> deviations;
  deviations.reserve(all.squares.size());
  for (const double squares : all.squares) {
    deviations.push_back(squares > 0 ? std::sqrt(squares / all.count) : 1);
  }
  return {all.means, deviations};
}

}  // namespace cairn
