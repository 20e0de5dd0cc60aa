#include <algorithm>
#include <set>

#include "cairn/core/host.h"
#include "cairn/core/log.h"
#include "cairn/core/parallel.h"
#include "cairn/data/dataset.h"

namespace cairn {
namespace {

bool is_hidden(const std::string& name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir";
}

std::string ending_of(std::string_view name) {
  return lowercase(name.substr(name.rfind('.') + 1));
}

/// What one entry of the root holds.
class ClassFolder {
 public:
  ClassFolder() = default;
  ClassFolder(const DatasetSource& source, const std::string& name) {
    std::set<std::string> endings;
    for (const std::string& ending : source.config.data.extensions.value()) {
      endings.insert(ending_of(ending));
    }
    if (source.files.is_folder(source.path / name)) collect(source, endings, name, 1);
  }

  /// Paths below the root, each with a zero after it, and their lengths.
  std::string paths;
  std::vector<uint64_t> lengths;
  std::vector<std::string> first_passed_over;
  int64_t passed_over = 0;

 private:
  void collect(const DatasetSource& source, const std::set<std::string>& endings,
               const std::string& folder, int depth) {
    constexpr int kDeepestFolder = 16;
    const Path here = source.path / folder;
    if (depth > kDeepestFolder) {
      refuse(here, " is more than ", kDeepestFolder, " folders deep; does a link loop?");
    }
    for (const std::string& name : source.files.list(here)) {
      if (is_hidden(name)) continue;
      std::string path = folder + '/';
      path += name;
      const FileInfo info = source.files.info(here / name);
      if (info.kind == FileInfo::Kind::kFolder) {
        collect(source, endings, path, depth + 1);
      } else if (name.find('.') == std::string::npos || !endings.contains(ending_of(name))) {
        if (passed_over++ < 2) first_passed_over.push_back(path);
      } else if (info.kind == FileInfo::Kind::kFile || source.config.data.bad_images == "skip") {
        paths.append(path) += '\0';
        lengths.push_back(info.bytes);
      } else {
        refuse(here / name, " is a broken link, or not a regular file");
      }
    }
  }
};

std::string list_class_folders(const DatasetSource& source) {
  // More than there are cores, since on a network disk they mostly wait.
  const int64_t threads = std::max(8, std::min(usable_cores(), 32));
  ClassList names = source.files.list(source.path);
  std::erase_if(names, is_hidden);
  sort_naturally(names);
  std::vector<ClassFolder> folders(names.size());
  for_each_in_parallel(std::ssize(names), threads, [&](int64_t i) {
    folders[static_cast<size_t>(i)] = ClassFolder(source, names[static_cast<size_t>(i)]);
  });

  ClassList classes;
  std::vector<std::string> examples;
  int64_t passed_over = 0;
  size_t bytes = 0;
  for (size_t i = 0; i < names.size(); ++i) {
    const ClassFolder& folder = folders[i];
    examples.insert(examples.end(), folder.first_passed_over.begin(),
                    folder.first_passed_over.end());
    passed_over += folder.passed_over + (folder.lengths.empty() ? 1 : 0);
    bytes += folder.paths.size() + 8 * folder.lengths.size();
    if (!folder.lengths.empty() && !is_utf8(names[i])) {
      refuse(source.path / names[i], ": a class's name must be UTF-8; rename the folder");
    }
    (folder.lengths.empty() ? examples : classes).push_back(names[i]);
  }
  const std::string endings = join(source.config.data.extensions.value(), ", ");
  if (classes.empty()) {
    refuse(source.path, " has no class folders with images (", endings, "), as in ",
           source.path / "cat/1.jpg", "; for IDX or CSV data, name the file and not its folder");
  }
  if (passed_over > 0) {
    examples.resize(std::min<size_t>(examples.size(), 5));
    log::warn(source.path, ": passing over ", counted(passed_over, "entry", "entries"),
              ", since only images (", endings, ") in class folders count: ", join(examples, ", "),
              passed_over > std::ssize(examples) ? " and more" : "");
  }

  std::string packed = FileList::pack_classes(classes);
  packed.reserve(packed.size() + bytes);
  size_t label = 0;
  for (ClassFolder& entry : folders) {
    const ClassFolder folder = std::move(entry);
    const char* next = folder.paths.c_str();
    for (const uint64_t length : folder.lengths) {
      const std::string_view path = next;
      FileList::pack_file(packed, path, length, label);
      next += path.size() + 1;
    }
    if (!folder.lengths.empty()) ++label;
  }
  return packed;
}

}  // namespace

DatasetFormat class_folders_format() {
  return {
      .matches = [](const DatasetSource& source) { return source.files.is_folder(source.path); },
      .open =
          [](const DatasetSource& source, std::string listing) {
            return open_file_dataset(source, source.path, std::move(listing));
          },
      .list = list_class_folders};
}

}  // namespace cairn
