#pragma once

#include <map>
#include <string>
#include <vector>

#include "cairn/core/file_system.h"
#include "cairn/device/tensors.h"

namespace cairn {

/// Named tensors in a file, which are read only when they are asked for.
class TensorFile {
 public:
  struct Entry {
    at::ScalarType type = at::kFloat;
    std::vector<int64_t> shape;
    uint64_t offset = 0;  ///< Where the format finds it.
    uint64_t bytes = 0;
  };

  virtual ~TensorFile() = default;

  const Path& path() const { return path_; }
  const std::map<std::string, Entry>& entries() const { return entries_; }

  /// One line for each of `wanted` that is missing or has another shape.
  std::vector<std::string> mismatches(const NamedTensors& wanted) const;

  std::vector<std::string> names_other_than(const NamedTensors& wanted) const;

  /// Fills a contiguous host tensor with the elements of `name` from `first` on, converted to its
  /// type.
  void read_into(const at::Tensor& host, const std::string& name, int64_t first) const;

  at::Tensor read(const std::string& name) const;

  /// `new_name` gives each entry's name from now on. Of two that get the same, the first stays.
  void rename(const std::function<std::string(const std::string&)>& new_name);

  void forget_entries() { entries_.clear(); }

 protected:
  explicit TensorFile(Path path) : path_(std::move(path)) {}

  void add(const std::string& name, Entry entry) { entries_[name] = std::move(entry); }

 private:
  /// The entry's bytes in row-major order, after the first `skipped`.
  virtual void read_bytes(const Entry& entry, uint64_t skipped, std::span<char> into) const = 0;

  Path path_;
  std::map<std::string, Entry> entries_;
};

/// Where a tensor's elements are in a storage.
struct TensorView {
  /// Whether a storage of that many elements has them all. No length may be negative.
  bool lies_within(uint64_t elements) const;

  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  int64_t offset = 0;
};

/// Returns the type that PyTorch calls so, as in "float32". It refuses another name.
at::ScalarType type_named(const std::string& name);

/// Throws if a length is negative, or the lengths are too large to multiply.
uint64_t bytes_for_shape(const std::vector<int64_t>& shape, at::ScalarType type);

}  // namespace cairn
