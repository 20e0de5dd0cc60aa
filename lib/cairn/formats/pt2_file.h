#pragma once

#include <map>
#include <memory>
#include <optional>

#include "cairn/formats/exported_graph.h"
#include "cairn/formats/tensor_description.h"
#include "cairn/formats/torch_archive.h"

namespace cairn {

/// What a module takes and gives that was saved with a dictionary as its example.
struct JobDescription {
  /// A program gives the loss, then its weight if it has one, and then these terms.
  struct Scalars {
    bool has_weight = false;
    std::vector<std::string> terms;
  };

  std::vector<TensorDescription> inputs;
  Scalars training;
  Scalars validation;
  /// The tensors with a row for each sample, which in validation follow the scalars.
  std::vector<std::string> outputs;
  std::vector<std::string> varying_outputs;
};

/// What `cairn.save_model` found out about a module. docs/python.md has the format.
struct ModuleDescription {
  /// "classification", "multilabel", "autoencoder" or "custom".
  std::string task;
  /// Whether only the shape of the output speaks for that task.
  bool task_is_unsure = false;
  /// The channels, height and width of an input, unless it is a job.
  std::vector<int64_t> input;
  std::optional<JobDescription> job;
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
  /// The tensors that no run changes, and that checkpoints therefore leave to this file.
  std::vector<std::string> frozen;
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
  static constexpr const char* kPrediction = "predict";
  static constexpr const char* kLoss = "loss";
  static constexpr const char* kValidationLoss = "validation_loss";

  Pt2File(FileSystem& files, Path path);

  const ModuleDescription& description() const { return description_; }

  bool has(const std::string& program) const;
  ExportedGraph graph(const std::string& program) const;
  /// Returns what `graph` reads, written anew, so that no other reader can take it differently.
  std::string graph_text(const std::string& program) const;

  /// Returns the type of a parameter, a buffer or a constant, without reading it.
  at::ScalarType type_of(const std::string& program, const std::string& name);

  /// Reads a parameter, a buffer or a constant of that program, in its own layout.
  at::Tensor tensor(const std::string& program, const std::string& name);

 private:
  nlohmann::json json(const std::string& record) const;
  /// Returns the tensor's folder and its entry in the list there.
  std::pair<std::string, nlohmann::json> find_tensor(const std::string& program,
                                                     const std::string& name);
  at::Tensor read_tensor(const std::string& folder, const nlohmann::json& entry) const;

  Path path_;
  std::unique_ptr<TorchArchive> archive_;
  ModuleDescription description_;
  std::map<std::string, nlohmann::json> tables_;  ///< The lists of tensors that have been read.
};

}  // namespace cairn
