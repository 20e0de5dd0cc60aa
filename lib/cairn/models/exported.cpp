// A model written in Python, and saved with cairn.save_model.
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
    Pt2File file(standard_file_system(), path_);
    module_ = file.description();
    require_fitting_settings(config, file);

    std::map<std::string, Program> programs;
    for (const char* name : {Pt2File::kTraining, Pt2File::kEvaluation}) {
      programs.emplace(name, load_program(file, name));
    }
    for (const char* name : {Pt2File::kEncoder, Pt2File::kLoss, Pt2File::kValidationLoss}) {
      if (file.has(name)) programs.emplace(name, load_program(file, name));
    }
    traits_.keeps_strides =
        !config.train.own_kernels || std::ranges::any_of(programs, [](const auto& entry) {
          return depends_on_strides(entry.second);
        });
    const BufferUpdates updates = find_buffer_updates(programs.at(Pt2File::kTraining));
    may_recompute_ = updates.are_statistics;
    load_state_dict(file, updates);

    training_.emplace(programs.at(Pt2File::kTraining));
    for (auto& [name, program] : programs) {
      const TensorsByName state = state_of(file, name, program);
      if (name == Pt2File::kTraining) training_state_ = state;
      interpreters_.try_emplace(name, std::move(program), state, !traits_.keeps_strides);
    }
    active_ = &interpreters_.at(Pt2File::kTraining);
  }

  bool has(Function function) const override {
    if (function == Function::kForward) return true;
    return interpreters_.contains(function == Function::kEncode ? Pt2File::kEncoder : loss_name());
  }

  Tensors run(Function function, const Tensors& inputs) override {
    if (function == Function::kLoss) return {run_loss(inputs)};
    return run_on_images(
        function == Function::kEncode ? interpreters_.at(Pt2File::kEncoder) : *active_,
        inputs.front());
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
  const char* loss_name() const { return is_training_ ? Pt2File::kLoss : Pt2File::kValidationLoss; }

  at::Tensor run_loss(Tensors inputs) const {
    for (at::Tensor& tensor : inputs) {
      if (traits_.keeps_strides) tensor = tensor.contiguous();
      if (tensor.is_floating_point()) tensor = tensor.to(at::kFloat);
    }
    return interpreters_.at(loss_name()).run(inputs).front().to(at::kFloat);
  }

  void require_fitting_settings(const Config& config, const Pt2File& file) const {
    // A task that has no models of its own may train any, if the file has no loss for it to ignore.
    const bool has_models =
        std::ranges::count(all_architectures(), config.task, &Architecture::task) > 0;
    if (config.task != module_.task && (has_models || file.has(Pt2File::kLoss))) {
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
                  : std::vector<int64_t>{3, *data.image_size, *data.image_size};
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

  void load_state_dict(Pt2File& file, const BufferUpdates& updates) {
    for (const std::string& name : module_.parameters) {
      const at::Tensor tensor = state_[name] = file.tensor(Pt2File::kEvaluation, name);
      if (!tensor.is_floating_point()) refuse(path_, ": ", name, " is not of floating point");
      tensor.set_requires_grad(std::ranges::count(module_.untrained, name) == 0);
      parameters_.push_back({.name = name, .tensor = tensor});
    }
    std::map<std::string, double> decays;
    for (const auto& [name, decay] : updates.decays) {
      decays.try_emplace(first_name(name), 1).first->second *= decay;
    }
    for (const std::string& name : module_.buffers) {
      const at::Tensor tensor = state_[name] = file.tensor(Pt2File::kEvaluation, name);
      const auto decay = decays.find(name);
      if (decay == decays.end() && traits_.keep_apart(name, tensor)) continue;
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

  Tensors run_on_images(const Interpreter& interpreter, const at::Tensor& images) const {
    if (images.size(0) > module_.max_batch) {
      refuse(path_, " holds only for batches of up to ", module_.max_batch,
             ", because the model's code depends on the batch size; lower train.micro_batch");
    }
    const at::Tensor input =
        traits_.keeps_strides ? images.clone(at::MemoryFormat::Contiguous) : images;
    if (!may_recompute_ || !recomputes()) return interpreter.run({input});
    return interpreter.run({input}, run_and_recompute);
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
