// A model written in Python, and saved with cairn.save_model.
#include <ATen/ops/empty.h>

#include <algorithm>

#include "cairn/formats/pt2_file.h"
#include "cairn/interpreter/effects.h"
#include "cairn/interpreter/interpreter.h"
#include "cairn/interpreter/rewrites.h"
#include "cairn/models/architectures.h"
#include "cairn/models/model_file.h"
#include "cairn/models/recompute.h"
#include "cairn/models/trainable.h"

namespace cairn {
namespace {

using TensorsByName = std::map<std::string, at::Tensor>;

class ExportedNetwork final : public Trainable {
 public:
  explicit ExportedNetwork(const Config& config) : path_(checked_model_file(config)) {
    const auto shared_file = std::make_shared<Pt2File>(standard_file_system(), path_);
    Pt2File& file = *shared_file;
    module_ = file.description();
    require_fitting_settings(config, file);

    std::map<std::string, Program> programs;
    for (const char* name : {Pt2File::kTraining, Pt2File::kEvaluation}) {
      programs.emplace(name, load_program(file, name));
    }
    for (const char* name :
         {Pt2File::kEncoder, Pt2File::kPrediction, Pt2File::kLoss, Pt2File::kValidationLoss}) {
      if (file.has(name)) programs.emplace(name, load_program(file, name));
    }
    traits_.keeps_strides =
        !config.train.own_kernels || std::ranges::any_of(programs, [](const auto& entry) {
          return depends_on_strides(entry.second);
        });
    const BufferUpdates updates = find_buffer_updates(programs.at(Pt2File::kTraining));
    may_recompute_ = updates.are_statistics;
    declare_frozen(config, shared_file, programs);
    load_state_dict(file, updates);
    if (module_.job) require_fitting_outputs(*module_.job, programs);

    training_.emplace(programs.at(Pt2File::kTraining));
    for (auto& [name, program] : programs) {
      const TensorsByName state = state_of(file, name, program);
      if (name == Pt2File::kTraining) training_state_ = state;
      if (name == Pt2File::kEvaluation) evaluation_.emplace(program, state);
      interpreters_.try_emplace(name, std::move(program), state, !traits_.keeps_strides);
    }
    active_ = &interpreters_.at(Pt2File::kTraining);
  }

  bool has(Function function) const override {
    return function == Function::kForward || interpreters_.contains(program_for(function));
  }

  Tensors run(Function function, const Tensors& inputs) override {
    if (function == Function::kLoss) return {run_loss(inputs)};
    if (function == Function::kEncode && !has(function)) {
      return {run_on(embedder(), inputs).front().flatten(1)};
    }
    if (!has(function)) {
      refuse(path_, " gives nothing for each sample; let the module return a mapping with such ",
             "tensors beside its loss");
    }
    return run_on(
        function == Function::kForward ? *active_ : interpreters_.at(program_for(function)),
        inputs);
  }

  std::string head_module() const override { return module_.head; }
  std::vector<std::string> no_weight_decay() const override { return module_.no_weight_decay; }
  NamedTensors parameters_by_name() const override { return parameters_; }
  NamedTensors buffers_by_name() const override { return buffers_; }
  ModuleTraits module_traits() const override { return traits_; }

  void set_modes(const std::function<bool(const std::string&)>& trains) override {
    is_training_ = trains("");
    active_ = &interpreters_.at(is_training_ ? Pt2File::kTraining : Pt2File::kEvaluation);
    const Program& whole = training_.value();
    if (!is_training_ || std::ranges::all_of(whole.steps, trains, &Step::module)) return;
    // A run has only one head, so the same modules are frozen each time.
    if (!frozen_) {
      Program program = whole;
      freeze_modules(program, trains);
      frozen_.emplace(std::move(program), training_state_, !traits_.keeps_strides);
    }
    active_ = &*frozen_;
  }

 private:
  const char* program_for(Function function) const {
    if (function == Function::kLoss) {
      return is_training_ ? Pt2File::kLoss : Pt2File::kValidationLoss;
    }
    return function == Function::kEncode ? Pt2File::kEncoder : Pt2File::kPrediction;
  }

  /// Returns the model up to its last linear or convolutional layer.
  const Interpreter& embedder() {
    if (embedder_) return *embedder_;
    auto [program, state] = evaluation_.value();
    while (!program.steps.empty() && !program.steps.back().is("aten::linear") &&
           !program.steps.back().is("aten::conv2d")) {
      program.steps.pop_back();
    }
    const auto input = program.steps.empty() ? std::nullopt : program.steps.back().slot_of("input");
    if (!input) refuse(path_, " has no linear layer, whose input would be the embedding");
    program.steps.pop_back();
    program.outputs = {*input};
    return embedder_.emplace(std::move(program), state, !traits_.keeps_strides);
  }

  at::Tensor run_loss(Tensors inputs) const {
    for (at::Tensor& tensor : inputs) {
      if (traits_.keeps_strides) tensor = tensor.contiguous();
      if (tensor.is_floating_point()) tensor = tensor.to(at::kFloat);
    }
    return interpreters_.at(program_for(Function::kLoss)).run(inputs).front().to(at::kFloat);
  }

  void require_fitting_settings(const Config& config, const Pt2File& file) const {
    // A task that has no models of its own may train any, if the file has no loss for it to ignore.
    const bool has_models =
        std::ranges::count(all_architectures(), config.task, &Architecture::task) > 0;
    const bool may_segment = module_.task_is_unsure && config.task == "segmentation";
    if (config.task != module_.task &&
        ((has_models && !may_segment) || file.has(Pt2File::kLoss) || module_.job)) {
      config.refuse_key("task", "is ", config.task, ", but ", path_,
                        " is for task: ", module_.task);
    }
    if (file.has(Pt2File::kLoss)) {
      refuse_unless_default(
          config,
          {"train.label_smoothing", "train.loss", "train.class_weights", "train.balance_classes"},
          "a model with a loss of its own");
    }
    const DataConfig& data = config.data;
    const bool is_frames = data.frame_size && data.channels;
    if (!is_frames && !data.image_size) return;
    const std::vector<int64_t> given =
        is_frames ? std::vector{*data.channels, data.frame_height(), data.frame_width()}
                  : std::vector{data.input_channels(), data.image_height(), data.image_width()};
    if (given == module_.input) return;
    const char* const side_key = is_frames ? "data.frame_size" : "data.image_size";
    config.refuse_key(given[0] == module_.input[0] ? side_key : "data.channels", "gives images of ",
                      at::IntArrayRef(given), ", but ", path_, " was saved for ",
                      at::IntArrayRef(module_.input),
                      "; remove the key, or save the model with another example");
  }

  Program load_program(const Pt2File& file, const std::string& name) const {
    const ExportedGraph graph = file.graph(name);
    try {
      return Program(graph);
    } catch (const Error& error) {
      refuse("cannot run ", path_, ": ", error.what());
    }
  }

  void require_fitting_outputs(const JobDescription& job,
                               const std::map<std::string, Program>& programs) const {
    const auto gives = [&](const char* name, const JobDescription::Scalars& scalars, size_t more) {
      return programs.at(name).outputs.size() ==
             (scalars.has_weight ? 2 : 1) + scalars.terms.size() + more;
    };
    if (!gives(Pt2File::kTraining, job.training, 0) ||
        !gives(Pt2File::kEvaluation, job.validation, job.outputs.size())) {
      refuse(path_, " does not describe the outputs of its graphs");
    }
  }

  /// Autocast rounds the weights of a linear layer at each use, so a frozen one may stay rounded.
  void declare_frozen(const Config& config, const std::shared_ptr<Pt2File>& file,
                      const std::map<std::string, Program>& programs) {
    std::set<std::string> needed_whole;
    for (const auto& entry : programs) {
      for (const std::string& name : state_outside_linear_layers(entry.second)) {
        needed_whole.insert(first_name(name));
      }
    }
    const std::string& precision = config.train.precision;
    for (const std::string& name : module_.frozen) {
      at::ScalarType type = file->type_of(Pt2File::kEvaluation, name);
      if (type == at::kFloat && precision != "fp32" && !needed_whole.contains(name)) {
        type = precision == "bf16" ? at::kBFloat16 : at::kHalf;
      }
      state_[name] = at::empty({0}, type);
      traits_.frozen[name] = [file, name] { return file->tensor(Pt2File::kEvaluation, name); };
    }
  }

  at::Tensor state_tensor(Pt2File& file, const std::string& name) {
    if (!state_.contains(name)) state_[name] = file.tensor(Pt2File::kEvaluation, name);
    return state_.at(name);
  }

  void load_state_dict(Pt2File& file, const BufferUpdates& updates) {
    for (const std::string& name : module_.parameters) {
      const at::Tensor tensor = state_tensor(file, name);
      const bool is_frozen = traits_.frozen.contains(name);
      if (!tensor.is_floating_point() && !is_frozen) {
        refuse(path_, ": ", name, " is not of floating point");
      }
      tensor.set_requires_grad(!is_frozen && std::ranges::count(module_.untrained, name) == 0);
      parameters_.push_back({.name = name, .tensor = tensor});
    }
    std::map<std::string, double> decays;
    for (const auto& [name, decay] : updates.decays) {
      decays.try_emplace(first_name(name), 1).first->second *= decay;
    }
    for (const std::string& name : module_.buffers) {
      const at::Tensor tensor = state_tensor(file, name);
      const auto decay = decays.find(name);
      const bool is_frozen = traits_.frozen.contains(name);
      if (decay != decays.end() && is_frozen) refuse(path_, ": ", name, " is frozen, but changes");
      if (decay == decays.end() && !is_frozen && traits_.keep_apart(name, tensor)) continue;
      buffers_.push_back({.name = name, .tensor = tensor});
      traits_.decays[name] = decay == decays.end() ? std::nullopt : std::optional(decay->second);
    }
    traits_.aliases = module_.aliases;
    traits_.layers = module_.layers;
    for (const auto& [alias, name] : module_.aliases) {
      if (!state_.contains(name)) {
        refuse(path_, ": ", alias, " is tied to ", name, ", which it lacks");
      }
    }
  }

  const std::string& first_name(const std::string& name) const {
    const auto found = module_.aliases.find(name);
    return found == module_.aliases.end() ? name : found->second;
  }

  /// The model's programs share its `state_dict`, and each has its own constants.
  TensorsByName state_of(Pt2File& file, const std::string& name, const Program& program) {
    const bool is_model = name != Pt2File::kLoss && name != Pt2File::kValidationLoss;
    TensorsByName state;
    for (const auto& entry : program.state) {
      const auto shared = state_.find(first_name(entry.second));
      state[entry.second] = is_model && shared != state_.end()
                                ? shared->second
                                : traits_.constants.emplace_back(file.tensor(name, entry.second));
    }
    return state;
  }

  Tensors run_on(const Interpreter& interpreter, Tensors inputs) const {
    if (inputs.front().size(0) > module_.max_batch) {
      refuse(path_, " holds only for batches of up to ", module_.max_batch,
             ", because the model's code depends on the batch size; lower train.micro_batch");
    }
    // A job's inputs are the loader's own, and it may change them in place.
    for (at::Tensor& input : inputs) {
      if (traits_.keeps_strides || module_.job) input = input.clone(at::MemoryFormat::Contiguous);
    }
    if (!may_recompute_ || !recomputes()) return interpreter.run(inputs);
    return interpreter.run(inputs, run_and_recompute);
  }

  Path path_;
  ModuleDescription module_;
  ModuleTraits traits_;
  TensorsByName state_;
  NamedTensors parameters_;
  NamedTensors buffers_;
  bool may_recompute_ = false;

  std::optional<Program> training_;  ///< As it was read, for freezing.
  TensorsByName training_state_;
  std::map<std::string, Interpreter> interpreters_;
  std::optional<Interpreter> frozen_;
  std::optional<std::pair<Program, TensorsByName>> evaluation_;
  std::optional<Interpreter> embedder_;
  const Interpreter* active_ = nullptr;
  bool is_training_ = true;
};

}  // namespace

std::shared_ptr<Trainable> build_exported(const Config& config, int64_t /*classes*/) {
  return std::make_shared<ExportedNetwork>(config);
}

SavedUse use_of_exported(const Config& config) {
  const ModuleDescription module =
      Pt2File(standard_file_system(), config.model.script.value()).description();
  SavedUse use{.task = module.task,
               .task_is_unsure = module.task_is_unsure,
               .input = module.input,
               .lacks_preprocessing = module.lacks_preprocessing};
  if (!module.mean.empty()) use.preprocessing = {{"mean", module.mean}, {"std", module.std}};
  if (module.crop_pct) use.preprocessing["crop_pct"] = *module.crop_pct;
  if (module.interpolation) use.preprocessing["interpolation"] = *module.interpolation;
  return use;
}

}  // namespace cairn
