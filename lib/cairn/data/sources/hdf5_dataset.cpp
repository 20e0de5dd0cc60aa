#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "cairn/core/hash.h"
#include "cairn/data/dataset.h"
#include "cairn/data/sources/change_watch.h"
#include "cairn/data/sources/formats.h"
#include "cairn/formats/hdf5.h"
#include "cairn/formats/levels.h"

namespace cairn {
namespace {

/// The HDF5 file that the path names, or goes on into, as "frames.h5/images" does.
std::optional<Path> hdf5_file_of(FileSystem& files, Path path) {
  while (path.has_relative_path() && !is_bucket_path(path) && !files.exists(path)) {
    path = path.parent_path();
  }
  if (!files.is_file(path)) return std::nullopt;
  const std::string extension = lowercase(path.extension().string());
  const bool is_hdf5 =
      extension == ".h5" || extension == ".hdf5" || read_start(*files.open(path), 4) == "\x89HDF";
  return is_hdf5 ? std::optional(path) : std::nullopt;
}

std::string group_of(const std::string& name) {
  return name.substr(0, name.rfind('/'));
}

/// The array or the group that was named; or else the only array, or the only set of numbered ones.
std::vector<Hdf5Array> choose_trials(Hdf5File& file, const Path& path, const std::string& within) {
  const auto arrays_of_frames = [&file](const std::string& name) {
    std::vector<Hdf5Array> arrays = file.arrays(name);
    std::erase_if(arrays, [](const Hdf5Array& array) { return array.shape.size() < 3; });
    return arrays;
  };
  const std::vector<Hdf5Array> arrays = arrays_of_frames(within);
  std::map<std::string, std::vector<std::string>> families;
  std::map<std::string, Hdf5Array> by_name;
  ClassList names;
  for (const Hdf5Array& array : arrays.empty() ? arrays_of_frames("") : arrays) {
    std::string family = array.name;
    std::erase_if(family, [](char character) { return character >= '0' && character <= '9'; });
    families[!within.empty() && group_of(array.name) == within ? within : family].push_back(
        array.name);
    by_name[array.name] = array;
    names.push_back(array.name);
  }
  if (arrays.empty() || families.size() > 1) {
    std::set<std::string> choices;
    for (const auto& [family, members] : families) {
      const std::string group = group_of(members.front());
      choices.insert(
          cat(path.filename(), members.size() > 1 && !group.empty() ? group : members.front()));
    }
    refuse(path, within,
           arrays.empty() ? " has no array of frames, which has 3 or 4 axes"
                          : " has more than one set of frames",
           choices.empty() ? "" : "; name one: ", join_some({choices.begin(), choices.end()}));
  }
  sort_naturally(names);
  std::vector<Hdf5Array> clips;
  for (const std::string& name : names) clips.push_back(by_name.at(name));
  return clips;
}

/// One array of frames.
struct Clip {
  Clip(const Path& path, Hdf5Array stored, int64_t first_frame)
      : array(std::move(stored)), first(first_frame) {
    const std::vector<int64_t>& shape = array.shape;
    constexpr int64_t kMaxViews = 16;
    const auto is_channels = [](int64_t length) { return length == 1 || length == 3; };
    // The axes after the first, as letters for view, channel, y and x.
    std::string axes;
    if (shape.size() == 3 && shape[2] != 3) axes = "yx";  // Or else it is one colour image.
    if (shape.size() == 4 && shape[3] == 2) axes = "yxv";
    if (shape.size() == 4 && shape[1] <= kMaxViews && shape[3] > 4) axes = "vyx";
    if (shape.size() == 4 && is_channels(shape[1])) axes = "cyx";
    if (shape.size() == 4 && is_channels(shape[3])) axes = "yxc";
    if (shape.size() == 5 && is_channels(shape[2])) axes = "vcyx";
    if (shape.size() == 5 && is_channels(shape[4])) axes = "vyxc";
    uint64_t step = 1;
    for (size_t axis = axes.size(); axis > 0; --axis) {
      const std::map<char, Axis*> named{
          {'v', &views}, {'c', &channels}, {'y', &rows}, {'x', &columns}};
      *named.at(axes[axis - 1]) = {.length = shape[axis], .step = static_cast<int64_t>(step)};
      step *= static_cast<uint64_t>(shape[axis]);
    }
    if (axes.empty() || views.length < 1 || views.length > kMaxViews) {
      refuse(path, array.name, " has the shape ", Json(shape),
             ", but frames are N x height x width, ",
             "with 1 or 3 channels before or after the last two if they have any, and up to ",
             kMaxViews, " camera views after N");
    }
    constexpr int64_t kMaxFrames = 2'000'000'000;
    if (rows.length < 1 || columns.length < 1 ||
        columns.length > Image::kMostPixels / rows.length / views.length || shape[0] < 0 ||
        shape[0] > kMaxFrames - first) {
      refuse(path, array.name, " has the shape ", Json(shape), "; the limits are ",
             Image::kMostPixels, " pixels in a frame and ", kMaxFrames, " frames");
    }
  }

  double usual_white() const {
    if (array.is_float) return 1;
    return array.is_unsigned_16 ? 65535 : 255;
  }

  struct Axis {
    int64_t length = 1;
    int64_t step = 0;
  };

  Hdf5Array array;
  int64_t first;  ///< The number of frames before it.
  Axis views;
  Axis channels;
  Axis rows;
  Axis columns;
};

/// The views of a frame stand side by side.
Image image_of(const Clip& clip, const std::vector<float>& values, double white) {
  std::vector<uint8_t> levels(values.size());
  std::ranges::transform(values, levels.begin(), LevelScale(white));
  Image image(clip.views.length * clip.columns.length, clip.rows.length);
  image.was_deep = clip.array.is_float || clip.array.is_unsigned_16;
  const int64_t channel_step = clip.channels.length == 1 ? 0 : clip.channels.step;
  const int64_t column_step = clip.columns.step;
  auto out = image.pixels.begin();
  for (int64_t y = 0; y < clip.rows.length; ++y) {
    for (int64_t view = 0; view < clip.views.length; ++view) {
      const uint8_t* in = levels.data() + y * clip.rows.step + view * clip.views.step;
      for (int64_t x = 0, width = clip.columns.length; x < width; ++x) {
        for (int64_t c = 0; c < Image::kChannels; ++c) {
          *out++ = in[x * column_step + c * channel_step];
        }
      }
    }
  }
  return image;
}

/// The frames of all trials, one after the other. Each is read when it is asked for.
class Hdf5Frames final : public Dataset {
 public:
  Hdf5Frames(const DatasetSource& source, Path path)
      : Dataset({Field::image()}),
        files_(source.files),
        path_(std::move(path)),
        bytes_(files_.info(path_).bytes),
        within_(source.path.string().substr(path_.string().size())),
        file_(open_hdf5(path_)),
        white_level_(source.config.data.white_level) {
    for (Hdf5Array& array : choose_trials(*file_, path_, within_)) {
      if (array.shape[0] == 0) continue;
      size_ += clips_.emplace_back(path_, std::move(array), size_).array.shape[0];
    }
    if (size_ == 0) refuse(source.path, " has no frames");
  }

  int64_t size() const override { return size_; }

  std::string sample_name(int64_t index) const override {
    const Clip& clip = trial_of(index);
    return cat(clip.array.name.substr(std::min(within_.size() + 1, clip.array.name.size())), "[",
               index - clip.first, "]");
  }

  FieldValue read(int64_t index, const Field& /*field*/) const override {
    changes_.check(path_, bytes_, files_.info(path_));
    const Clip& clip = trial_of(index);
    const std::vector<float> values = file_->read(clip.array, index - clip.first);
    try {
      return image_of(clip, values, white_level_.value_or(clip.usual_white()));
    } catch (const Error& error) {
      throw BadImage(sample_origin(index), error.what());
    }
  }

  std::string sample_origin(int64_t index) const override {
    const Clip& clip = trial_of(index);
    return cat(path_, clip.array.name, "[", index - clip.first, "]");
  }

  /// Neighbouring frames are nearly the same, so a trial stays together. A lone one is cut into
  /// stretches.
  uint32_t split_key(int64_t index) const override {
    constexpr int64_t kStretches = 50;
    const std::string& trial = trial_of(index).array.name;
    return static_cast<uint32_t>(hash_number(
        clips_.size() > 1 ? trial : trial + std::to_string(index * kStretches / size_)));
  }

  /// Covers every trial's shape, and a few evenly spread frames.
  std::string fingerprint() const override {
    constexpr int64_t kFramesRead = 32;
    Hasher hasher;
    for (const Clip& clip : clips_) {
      for (const int64_t length : clip.array.shape) hasher.add_number(length);
    }
    for (int64_t index = 0; index < size_; index += (size_ + kFramesRead - 1) / kFramesRead) {
      const Clip& clip = trial_of(index);
      try {
        const std::vector<float> values = file_->read(clip.array, index - clip.first);
        hasher.add({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
      } catch (const BadImage&) {
        hasher.add_number(index);
      }
    }
    return hasher.hex();
  }

 private:
  const Clip& trial_of(int64_t index) const {
    return *std::prev(std::ranges::upper_bound(clips_, index, {}, &Clip::first));
  }

  FileSystem& files_;
  Path path_;
  uint64_t bytes_;
  ChangeWatch changes_;
  std::string within_;
  std::unique_ptr<Hdf5File> file_;
  std::optional<double> white_level_;
  std::vector<Clip> clips_;
  int64_t size_ = 0;
};

}  // namespace

DatasetFormat hdf5_format() {
  return {.matches =
              [](const DatasetSource& source) {
                return hdf5_file_of(source.files, source.path).has_value();
              },
          .open =
              [](const DatasetSource& source, const std::string& /*listing*/) {
                if (source.labels != Labels::kNone) {
                  refuse(source.path,
                         ": frames in HDF5 have no labels; they are for task: autoencoder");
                }
                if (is_bucket_path(source.path)) {
                  refuse(source.path,
                         ": an HDF5 file must be on a disk; copy it, or mount the bucket");
                }
                return std::make_unique<Hdf5Frames>(
                    source, hdf5_file_of(source.files, source.path).value());
              }};
}

}  // namespace cairn
