#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cairn/formats/tensor_file.h"

namespace cairn {

/// Passes a safetensors file to `emit` in bounded pieces. Tensors may be on any device and in any
/// layout; the file has them contiguous. Equal tensors give equal bytes. `fetch` reads those on the
/// meta device.
void write_safetensors(const NamedTensors& tensors,
                       const std::function<void(std::string_view)>& emit,
                       const std::map<std::string, std::string>& metadata = {},
                       const TensorReader& fetch = nullptr);

class SafetensorsReader final : public TensorFile {
 public:
  /// Reads the header, of at most 16 MiB, and checks it against the file's length.
  SafetensorsReader(FileSystem& files, const Path& path);

  /// Returns that entry of the header's metadata, or "".
  std::string metadata(const std::string& key) const {
    return metadata_.contains(key) ? metadata_.at(key) : "";
  }

 private:
  void read_bytes(const Entry& entry, uint64_t skipped, std::span<char> into) const override;

  std::unique_ptr<ReadableFile> file_;
  std::map<std::string, std::string> metadata_;
};

}  // namespace cairn
