#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cairn/formats/tensor_file.h"

namespace cairn {

/// A safetensors file is its `start`, and then each tensor's bytes in row-major order.
struct SafetensorsLayout {
  std::string start;
  NamedTensors tensors;
};

/// It reads no tensor's values.
SafetensorsLayout lay_out_safetensors(NamedTensors tensors,
                                      const std::map<std::string, std::string>& metadata = {});

/// Passes a safetensors file to `emit` in bounded pieces. Tensors may be on any device and in any
/// layout. Equal tensors give equal bytes.
void write_safetensors(const NamedTensors& tensors,
                       const std::function<void(std::string_view)>& emit,
                       const std::map<std::string, std::string>& metadata = {});

class SafetensorsReader final : public TensorFile {
 public:
  /// Reads the header, of at most 16 MiB, and checks it against the file's length.
  SafetensorsReader(std::unique_ptr<ReadableFile> file, const Path& path);
  SafetensorsReader(FileSystem& files, const Path& path)
      : SafetensorsReader(files.open(path), path) {}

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
