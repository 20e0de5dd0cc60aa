#include "cairn/weights/frozen.h"

#include <ATen/ops/from_blob.h>

#include "cairn/formats/pt2_file.h"
#include "cairn/models/model_file.h"

namespace cairn {
namespace {

/// An entry's offset is its place in `sources_`.
class WholeWeights final : public TensorFile {
 public:
  WholeWeights(std::unique_ptr<TensorFile> saved, Pt2File file)
      : TensorFile(saved->path()), saved_(std::move(saved)) {
    for (const auto& [name, entry] : saved_->entries()) add_source(name, entry, {});
    const ModuleDescription& module = file.description();
    for (const std::string& name : module.frozen) {
      const at::Tensor tensor = file.tensor(Pt2File::kEvaluation, name).contiguous();
      const Entry entry{
          .type = tensor.scalar_type(), .shape = tensor.sizes().vec(), .bytes = tensor.nbytes()};
      add_source(name, entry, tensor);
      for (const auto& [alias, first] : module.aliases) {
        if (first == name) add_source(alias, entry, tensor);
      }
    }
  }

 private:
  void add_source(const std::string& name, Entry entry, at::Tensor frozen) {
    entry.offset = sources_.size();
    add(name, std::move(entry));
    sources_.push_back({.name = name, .tensor = std::move(frozen)});
  }

  void read_bytes(const Entry& entry, uint64_t skipped, std::span<char> into) const override {
    const auto& [name, frozen] = sources_.at(entry.offset);
    if (frozen.defined()) {
      std::ranges::copy(bytes_of(frozen).subspan(skipped, into.size()), into.begin());
      return;
    }
    const auto width = static_cast<int64_t>(c10::elementSize(entry.type));
    saved_->read_into(at::from_blob(into.data(), {std::ssize(into) / width}, entry.type), name,
                      static_cast<int64_t>(skipped) / width);
  }

  std::unique_ptr<TensorFile> saved_;
  NamedTensors sources_;  ///< Only the frozen ones have a tensor.
};

}  // namespace

std::unique_ptr<TensorFile> with_frozen_weights(std::unique_ptr<TensorFile> weights,
                                                const Checkpoint& checkpoint,
                                                const Config& config) {
  if (!checkpoint.manifest.scalars.contains("model")) return weights;
  return std::make_unique<WholeWeights>(
      std::move(weights), Pt2File(standard_file_system(), checked_model_file(config)));
}

void require_same_frozen(const TensorFile& file, const NamedTensors& frozen) {
  for (const auto& [name, tensor] : frozen) {
    if (!file.entries().contains(name)) continue;
    if (file.read(name).to(tensor.scalar_type()).equal(tensor.cpu())) continue;
    refuse(file.path(), " has other values for ", name, ", which is frozen and so comes from the ",
           "model's own file; load the weights in Python before cairn.save_model, as ",
           "cairn.load_weights does, and remove model.weights");
  }
}

}  // namespace cairn
