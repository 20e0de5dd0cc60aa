#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cairn {

using ClassList = std::vector<std::string>;

struct FileInfo;

/// What a listing keeps of a file's attributes.
struct ListedFile {
  ListedFile() = default;
  explicit ListedFile(const FileInfo& info);

  uint32_t bytes = 0;  ///< 0 if it is missing.
  uint32_t times = 0;  ///< A hash of them, or of an object's version.
};

/// Image files and their classes, packed into one string: it is sent to other ranks as it is, and
/// takes 20 bytes for each file beside its path.
class FileList {
 public:
  struct File {
    std::string_view path;
    uint32_t bytes = 0;  ///< 0 if it is missing.
    uint32_t times = 0;
    uint32_t label = 0;
  };

  /// The packed form is `pack_classes`, followed by `pack_file` for each file.
  static std::string pack_classes(const ClassList& classes);
  static void pack_file(std::string& packed, std::string_view path, ListedFile file, size_t label);

  explicit FileList(std::string packed);

  const ClassList& classes() const { return classes_; }
  int64_t size() const { return std::ssize(starts_); }
  File at(int64_t index) const;

 private:
  std::string packed_;
  ClassList classes_;
  std::vector<size_t> starts_;
};

/// As timm sorts classes: without regard to case, and "9" before "10".
void sort_naturally(ClassList& names);

}  // namespace cairn
