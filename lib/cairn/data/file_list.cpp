#include "cairn/data/file_list.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "cairn/core/file_system.h"
#include "cairn/core/hash.h"
#include "cairn/core/text.h"
#include "cairn/formats/bytes.h"

namespace cairn {
namespace {

/// A file's length, times and label, which come before its path and a zero.
using FileNumbers = std::array<uint32_t, 3>;

std::string natural_key(const std::string& name) {
  constexpr const char* kDigits = "0123456789";
  constexpr size_t kMaxNameLength = 255;
  const std::string lower = lowercase(std::string_view(name).substr(0, kMaxNameLength));
  std::string key;
  for (size_t at = 0; at < lower.size();) {
    const size_t digits = std::min(lower.find_first_of(kDigits, at), lower.size());
    const size_t end = std::min(lower.find_first_not_of(kDigits, digits), lower.size());
    key.append(lower, at, digits - at);
    if (end > digits) {
      key += '\0';
      key.append(kMaxNameLength - std::min(kMaxNameLength, end - digits), '0');
      key.append(lower, digits, end - digits);
    }
    at = end;
  }
  return key;
}
}  // namespace

ListedFile::ListedFile(const FileInfo& info)
    : bytes(static_cast<uint32_t>(std::min<uint64_t>(info.bytes, UINT32_MAX))) {
  const std::array<uint64_t, 3> all{static_cast<uint64_t>(info.modified),
                                    static_cast<uint64_t>(info.changed), info.version};
  times =
      static_cast<uint32_t>(hash_number({reinterpret_cast<const char*>(all.data()), sizeof all}));
}

void sort_naturally(ClassList& names) {
  std::map<std::string, std::string> keys;
  for (const std::string& name : names) keys[name] = natural_key(name);
  std::ranges::sort(names, {},
                    [&keys](const std::string& name) { return std::tie(keys.at(name), name); });
}

std::string FileList::pack_classes(const ClassList& classes) {
  std::string packed;
  for (const std::string& name : classes) packed += name + '\0';
  return packed + '\0';
}

void FileList::pack_file(std::string& packed, std::string_view path, ListedFile file,
                         size_t label) {
  const auto numbers = std::bit_cast<std::array<char, sizeof(FileNumbers)>>(
      FileNumbers{file.bytes, file.times, static_cast<uint32_t>(label)});
  packed.append(numbers.data(), numbers.size()).append(path) += '\0';
}

FileList::FileList(std::string packed) : packed_(std::move(packed)) {
  size_t at = 0;
  for (; packed_.at(at) != '\0'; at += classes_.back().size() + 1) {
    classes_.emplace_back(&packed_[at]);
  }
  for (++at; at < packed_.size(); at = packed_.find('\0', at + sizeof(FileNumbers)) + 1) {
    starts_.push_back(at);
  }
  starts_.shrink_to_fit();
}

FileList::File FileList::at(int64_t index) const {
  const char* start = &packed_[starts_.at(static_cast<size_t>(index))];
  return {.path = start + sizeof(FileNumbers),
          .bytes = static_cast<uint32_t>(little_endian({start, 4})),
          .times = static_cast<uint32_t>(little_endian({start + 4, 4})),
          .label = static_cast<uint32_t>(little_endian({start + 8, 4}))};
}

}  // namespace cairn
