#include "cairn/data/sources/class_names.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "cairn/config/yaml.h"
#include "cairn/core/findings.h"
#include "cairn/core/log.h"
#include "cairn/core/text_file.h"
#include "cairn/data/sources/image_listing.h"

namespace cairn {
namespace {

bool is_yaml_file(const Path& path) {
  const std::string extension = extension_of(path.native());
  return extension == "yaml" || extension == "yml";
}

/// Its `names` are a list, or are given by number.
void take_names_from_yaml(const DatasetSource& source, const std::string& text, ClassFile& file) {
  const YAML::Node root = load_yaml(text).front();
  if (!root.IsMap()) return;
  if (const YAML::Node shape = root["kpt_shape"]) {
    const auto [points, numbers] = shape.as<std::pair<uint16_t, uint16_t>>();
    file.keypoint_numbers = size_t{points} * numbers;
  }
  const YAML::Node names = root["names"];
  if (!names) {
    file.count = std::min<size_t>(root["nc"].as<size_t>(0), kMaxNumberedClasses);
    return;
  }
  if (!names.IsMap()) {
    file.names = names.as<ClassList>();
  } else {
    const auto numbered = names.as<std::map<int64_t, std::string>>();
    if (numbered.size() != names.size()) {
      doubt(source.is_under_way(), file.path, ": a class's number comes twice; keep one");
    }
    for (const auto& [number, name] : numbered) {
      if (number < 0 || number >= kMaxNumberedClasses) {
        refuse(file.path, ": the classes' numbers must be below ", kMaxNumberedClasses);
      }
      while (std::ssize(file.names) < number) file.names.push_back(cat(file.names.size()));
      file.names.push_back(name);
    }
  }
  const auto count = root["nc"].as<size_t>(file.names.size());
  if (count != file.names.size()) {
    doubt(source.is_under_way(), file.path, ": nc is ", count, ", but there are ",
          file.names.size(), " names; correct the one or the other");
  }
}

bool may_name_classes(const std::string& name) {
  return !name.starts_with('.') &&
         (name.ends_with(".yaml") || name.ends_with(".yml") || name == "classes.txt" ||
          name.ends_with(".names") || name.ends_with(".labels"));
}

std::vector<Path> possible_class_files(const DatasetSource& source,
                                       const std::vector<Path>& folders) {
  std::vector<Path> paths;
  for (const Path& folder : folders) {
    if (!source.files.is_folder(folder)) continue;
    for (const std::string& name : source.files.list(folder)) {
      if (may_name_classes(name)) paths.push_back(folder / name);
    }
  }
  return paths;
}

}  // namespace

const std::string& ClassFile::name_of(std::string_view label, const std::string& place) const {
  const int64_t number = parse_integer(label).value_or(-1);
  if (number < 0) {
    const auto named = std::ranges::find(names, label);
    if (named != names.end()) return *named;
    refuse(place, ": the label is ", in_quotes(label), ", but ", path,
           " has no such name, and names the classes 0 to ", std::ssize(names) - 1);
  }
  if (number >= std::ssize(names)) {
    refuse(place, ": the label is ", in_quotes(label), ", but ", path, " names the classes 0 to ",
           std::ssize(names) - 1);
  }
  return names[static_cast<size_t>(number)];
}

ClassFile read_class_file(const DatasetSource& source, const Path& path) {
  ClassFile file{.path = path, .names = {}, .keypoint_numbers = {}};
  const std::string text = read_text_file(source.files, path, kMaxLabelFileBytes,
                                          data_encoding(source.config.data.encoding));
  if (!is_yaml_file(path)) {
    bool has_gap = false;
    for_each_line(text, [&](std::string_view line, int64_t number) {
      file.names.emplace_back(line);
      if (number != std::ssize(file.names) && !std::exchange(has_gap, true)) {
        doubt(source.is_under_way(), path, ":", number - 1, ": this blank line names no class, so ",
              in_quotes(line), " is class ", file.names.size() - 1,
              "; remove the line, or put a name there");
      }
    });
    return file;
  }
  // The folders that are searched may have YAML files of any other kind.
  const std::string lines = "\n" + text;
  const bool has_names =
      lines.find("\nnames") != std::string::npos || lines.find("\nnc:") != std::string::npos;
  try {
    if (has_names || path == source.class_names) take_names_from_yaml(source, text, file);
  } catch (const YAML::Exception& error) {
    refuse(path, ":", error.mark.line + 1, ": cannot read the classes' names: ", error.msg);
  }
  return file;
}

ClassFile read_named_class_file(const DatasetSource& source) {
  const Path& path = source.class_names.value();
  if (!source.files.is_file(path)) refuse(path, ", which is to name the classes, is not a file");
  ClassFile file = read_class_file(source, path);
  if (file.names.empty()) refuse(path, " names no classes");
  // Detection merges such classes, with a warning.
  for (std::set<std::string_view> seen; const std::string& name : file.names) {
    if (source.labels == Labels::kBoxes || seen.insert(name).second) continue;
    refuse(path, " names two classes ", in_quotes(name), "; give each a name of its own");
  }
  return file;
}

ClassFile find_class_file(const DatasetSource& source, const std::vector<Path>& folders) {
  if (source.class_names) return read_named_class_file(source);
  ClassFile first;
  ClassFile counted;
  for (const Path& path : possible_class_files(source, folders)) {
    if (first.names.empty()) {
      first = read_class_file(source, path);
      if (counted.count == 0) counted = first;
      if (!first.names.empty()) log::info("classes: named by ", path);
      continue;
    }
    ClassFile other;
    try {
      other = read_class_file(source, path);
    } catch (const Error&) {
      continue;  // Nothing needs this file.
    }
    if (other.names == first.names) {
      if (!first.keypoint_numbers) first.keypoint_numbers = other.keypoint_numbers;
    } else if (!other.names.empty()) {
      doubt(source.is_under_way(), first.path, " and ", path,
            " give the classes other names; set data.class_names to the right file");
      break;
    }
  }
  const bool keeps_classes = source.run_classes && source.run_classes->size() != counted.count;
  if (!first.names.empty() || counted.count == 0 || keeps_classes) return first;
  while (counted.names.size() < counted.count) counted.names.push_back(cat(counted.names.size()));
  return counted;
}

}  // namespace cairn
