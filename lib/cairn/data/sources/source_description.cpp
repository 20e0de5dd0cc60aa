#include "cairn/data/sources/source_description.h"

#include <algorithm>

#include "cairn/config/yaml.h"
#include "cairn/core/findings.h"
#include "cairn/core/text_file.h"
#include "cairn/data/sources/class_names.h"
#include "cairn/data/sources/image_listing.h"

namespace cairn {
namespace {

struct Description {
  Description(FileSystem& files, const Config& config, const Path& path) {
    const std::string text =
        read_text_file(files, path, kMaxLabelFileBytes, data_encoding(config.data.encoding));
    if (extension_of(path.native()) == "data") {
      root = ".";  // Darknet's paths start from the working folder.
      read_darknet(text);
      return;
    }
    try {
      read_ultralytics(load_yaml(text).front());
    } catch (const YAML::Exception& error) {
      refuse(path, ":", error.mark.line + 1,
             ": this is not a YOLO data.yaml, whose `train` and `val` are paths: ", error.msg);
    }
  }

  void read_darknet(const std::string& text) {
    for_each_line(text, [this](std::string_view line, int64_t /*number*/) {
      const size_t equals = line.find('=');
      if (equals == std::string_view::npos) return;
      const std::string_view key = trimmed(line.substr(0, equals));
      const std::string value(trimmed(line.substr(equals + 1)));
      if (key == "train") train = {value};
      if (key == "valid") val = {value};
      if (key == "names") names_file = value;
    });
  }

  void read_ultralytics(const YAML::Node& yaml) {
    if (!yaml.IsMap()) return;
    const auto entries = [&yaml](const char* key) {
      const YAML::Node node = yaml[key];
      if (!node || node.IsNull()) return std::vector<std::string>();
      return node.IsScalar() ? std::vector{node.Scalar()} : node.as<std::vector<std::string>>();
    };
    train = entries("train");
    for (const char* key : {"val", "valid", "validation"}) {
      if (val.empty()) val = entries(key);
    }
    if (const auto given = entries("path"); !given.empty()) root = given.front();
    has_own_names = yaml["names"].IsDefined();
  }

  std::string root;
  std::vector<std::string> train;
  std::vector<std::string> val;
  bool has_own_names = false;
  std::optional<std::string> names_file;
};

/// A bucket has no links, so ".." is the folder before it, but never more than the bucket itself.
Path without_steps_up(const Path& path) {
  const std::string text = path.string();
  const size_t key = std::min(text.find('/', text.find("//") + 2), text.size());
  return text.substr(0, key) + Path(text.substr(key)).lexically_normal().string();
}

/// Exports have the paths of where their makers meant them to be unpacked, as in "../train/images".
/// So folders go from the start of the entry, until the rest is beside the file.
Path locate_entry(const DatasetSource& source, const std::string& root, std::string entry) {
  constexpr size_t kMaxEntryLength = 1000;
  if (root.size() + entry.size() > kMaxEntryLength) {
    refuse(source.path, " has a path that is too long");
  }
  std::ranges::replace(entry, '\\', '/');
  const Path here = source.path.parent_path();
  std::vector<Path> places{here / root / entry};
  if (!root.empty()) places.push_back(Path(root) / entry);
  for (std::string rest = entry; !rest.empty();) {
    places.push_back(here / rest);
    // The folder that names the split must stay.
    const size_t slash = rest.find('/');
    const bool can_go = slash != std::string::npos && split_named(rest.substr(0, slash)).empty();
    rest = can_go ? rest.substr(slash + 1) : "";
  }
  std::optional<Path> found;
  for (const Path& written : places) {
    const Path place = absolute_path(is_bucket_path(written) ? without_steps_up(written) : written);
    if (!source.files.exists(place)) continue;
    if (!found) found = place;
    if (source.files.resolve(place) == source.files.resolve(*found)) continue;
    doubt(source.is_under_way(), source.path, ": ", in_quotes(entry), " could be ", *found, " or ",
          place, "; write the whole path there");
    break;
  }
  if (!found) {
    refuse(source.path, " names ", in_quotes(entry), ", but there is no ", places.front(),
           "; mend that entry or the file's `path`, or give the folder itself as ", source.key());
  }
  return *found;
}

}  // namespace

bool is_source_description(FileSystem& files, const Path& path) {
  const std::string extension = extension_of(path.native());
  return (extension == "yaml" || extension == "yml" || extension == "data") && files.is_file(path);
}

bool describes_validation(FileSystem& files, const Config& config, const Path& path) {
  return is_source_description(files, path) && !Description(files, config, path).val.empty();
}

DatasetSource follow_description(const DatasetSource& source) {
  const Description description(source.files, source.config, source.path);
  const std::vector<std::string>& entries =
      source.is_training() ? description.train : description.val;
  if (entries.empty()) {
    source.config.refuse_key(source.key(), "is ", source.path, ", which has no entry `",
                             source.is_training() ? "train" : "val",
                             "`; it must be a YOLO data.yaml or a Darknet .data file");
  }
  DatasetSource named = source;
  for (const std::string& entry : entries) {
    named.more_paths.push_back(locate_entry(source, description.root, entry));
    if (is_source_description(source.files, named.more_paths.back())) {
      refuse(source.path, " names ", in_quotes(entry), ", but must name images or a list of them");
    }
  }
  named.path = named.more_paths.front();
  named.more_paths.erase(named.more_paths.begin());
  if (!source.class_names && description.has_own_names) named.class_names = source.path;
  if (!source.class_names && description.names_file) {
    named.class_names = locate_entry(source, description.root, *description.names_file);
  }
  return named;
}

}  // namespace cairn
