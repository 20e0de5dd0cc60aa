#pragma once

#include <map>

#include "cairn/core/findings.h"
#include "cairn/data/dataset.h"

namespace cairn {

/// Finds the images that a table, a list or COCO's JSON names.
///
/// The names may lack their extensions, or begin with the folders of another machine. One folder
/// and one way of reading the names serve for all of them. A search for each would give a missing
/// image the pixels of its namesake in another split.
class ImageFinder {
 public:
  struct Found {
    std::string path;  ///< From the root.
    FileInfo info;
    bool exists() const { return info.kind == FileInfo::Kind::kFile; }
  };

  /// It tries a few of the names in the folder that the config gives, or else in the `usual` ones.
  ImageFinder(const DatasetSource& source, const std::vector<std::string_view>& names,
              std::vector<Path> usual);

  const Path& root() const { return rule_.folder; }
  Found find(std::string_view name) { return find_by(rule_, name); }

  /// Returns "there is no file ...", with the key that names the folder.
  std::string describe_missing(const Found& missing) const;

  /// Doubts names that more than one image has answered to.
  void doubt_namesakes() const;

 private:
  struct Rule {
    Path folder;
    int dropped = 0;  ///< How many folders go from the start of each name.
  };

  Found find_by(const Rule& rule, std::string_view name);
  std::optional<std::string> with_extension(const Path& path);
  int count_hits(const Rule& rule);
  bool have_same_files(const Rule& one, const Rule& other);
  bool choose_as_written(const std::vector<Path>& folders);
  void choose_best(std::vector<Path> folders, bool searches);

  const DatasetSource& source_;
  std::vector<std::string_view> trials_;
  Rule rule_;
  /// The images of each folder that was listed, by their names without the extension.
  std::map<Path, std::multimap<std::string, std::string>> stems_;
  Findings namesakes_;
};

/// Returns the folders in which the images of a table or a list usually are.
std::vector<Path> folders_around(const Path& list);

}  // namespace cairn
