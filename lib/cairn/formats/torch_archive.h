#pragma once

#include <memory>
#include <span>
#include <string>

#include "cairn/core/file_system.h"

namespace caffe2::serialize {
class PyTorchStreamReader;
}

namespace cairn {

/// The zip archive in which PyTorch saves weights and programs. Records are named without the
/// archive's top folder. It throws `Error` or `c10::Error`, and neither names the file.
class TorchArchive {
 public:
  explicit TorchArchive(std::shared_ptr<ReadableFile> file);
  TorchArchive(const TorchArchive&) = delete;
  TorchArchive& operator=(const TorchArchive&) = delete;
  ~TorchArchive();

  bool has(const std::string& name) const;

  /// It refuses a record that claims to be far larger than the archive.
  uint64_t size_of(const std::string& name) const;
  /// `whole` must have the record's size. It throws if the bytes do not match the record's CRC-32.
  void read(const std::string& name, std::span<char> whole) const;

  /// Returns a record of at most `limit` bytes.
  std::string text(const std::string& name, uint64_t limit) const;

 private:
  uint64_t claimed_size(const std::string& name) const;

  /// Returns 0 if it is not known.
  uint32_t checksum_of(const std::string& name) const;

  std::shared_ptr<ReadableFile> file_;
  std::unique_ptr<caffe2::serialize::PyTorchStreamReader> reader_;
};

}  // namespace cairn
