#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cairn/core/file_system.h"
#include "cairn/device/tensors.h"

namespace cairn {

/// Passes a safetensors file to `emit` in bounded pieces. Tensors may be on any device and in any
/// layout; the file has them contiguous. Equal tensors give equal bytes.
void write_safetensors(const NamedTensors& tensors,
                       const std::function<void(std::string_view)>& emit);

class SafetensorsReader {
 public:
  struct Entry {
    at::ScalarType type = at::kFloat;
    std::vector<int64_t> shape;
    uint64_t offset = 0;  ///< From the start of the file.
    uint64_t bytes = 0;
  };

  /// Reads the header, of at most 16 MiB, and checks it against the file's length.
  SafetensorsReader(FileSystem& files, Path path);

  const Path& path() const { return path_; }
  const std::map<std::string, Entry>& entries() const { return entries_; }

  /// One line for each of `wanted` that is missing or has another shape.
  std::vector<std::string> mismatches(const NamedTensors& wanted) const;

  std::vector<std::string> names_other_than(const NamedTensors& wanted) const;

  /// Fills a contiguous host tensor with the elements of `name` from `first` on, converted to its
  /// type.
  void read_into(const at::Tensor& host, const std::string& name, int64_t first) const;

  at::Tensor read(const std::string& name) const;

 private:
  Path path_;
  std::unique_ptr<ReadableFile> file_;
  std::map<std::string, Entry> entries_;
};

}  // namespace cairn
