#pragma once

#include <memory>
#include <optional>
#include <set>

#include "cairn/core/json.h"
#include "cairn/formats/pickle.h"
#include "cairn/formats/tensor_file.h"

namespace cairn {

/// What `torch.save` wrote, as a zip archive or in the format before PyTorch 1.6. Nothing in the
/// file is run. It has no entries until some are adopted.
class TorchFile final : public TensorFile {
 public:
  static bool has_signature(std::string_view first_bytes);

  /// Reads the pickle, of at most 64 MiB. Tensors are read later, one storage at a time.
  TorchFile(FileSystem& files, const Path& path);
  TorchFile(const TorchFile&) = delete;
  TorchFile& operator=(const TorchFile&) = delete;
  ~TorchFile() override;

  const Pickled& root() const { return pickle_->root(); }

  /// Returns the plain values in the file, or in one of its objects, to three levels. Tensors,
  /// large dictionaries and whatever else JSON cannot hold are null.
  Json fields() const { return fields_of(root()); }
  static Json fields_of(const Pickled& value);

  static bool is_tensor(const Pickled& value);

  /// Makes a tensor of the pickle an entry.
  void adopt(const std::string& name, const Pickled& tensor);

  /// Adopts each tensor in a dictionary. Returns their keys in its order.
  std::vector<std::string> adopt_all(const Pickled& dictionary, const std::string& prefix = "");

  /// Whether the value is a whole `torch.nn.Module`.
  static bool is_module(const Pickled* value);

  /// Adopts the parameters and buffers of a module, under the names of its `state_dict`.
  void adopt_module(const Pickled& module);

  /// Returns the names of the classes and functions that the file refers to.
  std::set<std::string> python_names() const;

  /// Where tensors' bytes are, by the key that the pickle gives them.
  class Storages;

 private:
  struct View {
    std::string storage;
    TensorView place;
  };

  void open_archive(std::shared_ptr<ReadableFile> file);
  void open_stream(const std::shared_ptr<ReadableFile>& file);
  void read_bytes(const Entry& entry, uint64_t skipped, std::span<char> into) const override;

  std::unique_ptr<Pickle> pickle_;
  std::unique_ptr<Storages> storages_;
  std::vector<View> views_;  ///< By an entry's offset.
  mutable std::optional<uint64_t> cached_view_;
  mutable std::string cache_;
};

/// Passes to `emit` what `torch.save` would write for `fields` with the tensors under "state_dict".
void write_torch_file(const Json& fields, const NamedTensors& tensors,
                      const std::function<void(std::string_view)>& emit);

/// The name in Python of the storage for that type, as "FloatStorage".
std::string_view storage_name(at::ScalarType type);

}  // namespace cairn
