#include "cairn/data/dataset.h"

#include <unordered_map>

namespace cairn {

std::unique_ptr<Dataset> open_dataset(FileSystem& files, const Config& config,
                                      const std::string& key, const Path& path, ClassList classes) {
  if (!files.exists(path)) {
    std::optional<std::string> near;
    if (files.is_folder(path.parent_path())) {
      near = closest(path.filename().string(), files.list(path.parent_path()));
    }
    config.refuse_key(key, "is ", path, ", which does not exist; ",
                      near ? cat("did you mean ", in_quotes(*near), "?")
                           : "a relative path starts from the working folder");
  }
  return files.is_folder(path) ? open_folder_dataset(files, path, std::move(classes))
                               : open_idx_dataset(files, path, std::move(classes));
}

std::vector<int64_t> map_classes(const ClassList& found, const ClassList& classes,
                                 const Path& source) {
  std::unordered_map<std::string_view, int64_t> index_of;
  for (const std::string& name : classes) index_of.emplace(name, std::ssize(index_of));
  std::vector<int64_t> indices;
  ClassList unknown;
  for (const std::string& name : found) {
    const auto entry = index_of.find(name);
    if (entry == index_of.end()) {
      unknown.push_back(in_quotes(name));
    } else {
      indices.push_back(entry->second);
    }
  }
  if (!unknown.empty()) {
    refuse(source, " has classes that the training data lacks: ", join_some(unknown));
  }
  return indices;
}

}  // namespace cairn
