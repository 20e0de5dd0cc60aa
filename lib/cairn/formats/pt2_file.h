#pragma once

#include <map>
#include <memory>
#include <optional>

#include "cairn/formats/exported_graph.h"
#include "cairn/formats/torch_archive.h"

namespace cairn {

/// What `cairn.save_model` found out about a module. docs/python.md has the format.
struct ModuleDescription {
  /// "classification", "multilabel" or "autoencoder".
  std::string task;
  /// Whether only the shape of the output speaks for that task.
  bool task_is_unsure = false;
  /// The channels, height and width of an input.
  std::vector<int64_t> input;
  /// The largest batch for which the graphs hold.
  int64_t max_batch = 0;
  std::string head;
  /// The names of the `state_dict`, each tensor once.
  std::vector<std::string> parameters;
  std::vector<std::string> buffers;
  /// The other names of tied tensors, with the name that each has above.
  std::map<std::string, std::string> aliases;
  /// The parameters that get no gradient.
  std::vector<std::string> untrained;
  std::vector<std::string> no_weight_decay;
  /// The number of each parameter's layer, if the module groups them as timm's models do.
  std::map<std::string, int64_t> layers;
  /// The normalisation that the module was published with. They are empty if it is not known.
  std::vector<double> mean;
  std::vector<double> std;
  std::optional<double> crop_pct;
  std::optional<std::string> interpolation;
  /// Whether it is pretrained, but does not say how its images are prepared.
  bool lacks_preprocessing = false;
};

/// A `.pt2` archive from `cairn.save_model`. Nothing in it is unpickled or run. Every method
/// refuses a damaged file by its name.
class Pt2File {
 public:
  /// The programs. The first two are always there.
  static constexpr const char* kEvaluation = "model";
  static constexpr const char* kTraining = "train";
  static constexpr const char* kEncoder = "encode";
  static constexpr const char* kLoss = "loss";
  static constexpr const char* kValidationLoss = "validation_loss";

  Pt2File(FileSystem& files, Path path);

  const ModuleDescription& description() const { return description_; }

  bool has(const std::string& program) const;
  ExportedGraph graph(const std::string& program) const;
  /// Returns what `graph` reads, written anew, so that no other reader can take it differently.
  std::string graph_text(const std::string& program) const;

  /// Reads a parameter, a buffer or a constant of that program, in its own layout.
  at::Tensor tensor(const std::string& program, const std::string& name);

 private:
  nlohmann::json json(const std::string& record) const;
  at::Tensor read_tensor(const std::string& folder, const nlohmann::json& entry) const;

  Path path_;
  std::unique_ptr<TorchArchive> archive_;
  ModuleDescription description_;
  std::map<std::string, nlohmann::json> tables_;  ///< The lists of tensors that have been read.
};

}  // namespace cairn
