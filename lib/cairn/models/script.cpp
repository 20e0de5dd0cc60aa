// A model written in Python, and saved with torch.jit.script.
#include <torch/csrc/jit/passes/autocast.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/serialization/import.h>

#include <set>
#include <sstream>

#include "cairn/device/device.h"
#include "cairn/models/architectures.h"
#include "cairn/models/model_file.h"
#include "cairn/models/trainable.h"

namespace cairn {
namespace {

/// Python's traceback comes first in an error, and the cause last.
std::string cause_in(std::string text) {
  text.erase(text.find_last_not_of('\n') + 1);
  const size_t kind = text.rfind("\nRuntimeError: ");  // Its text may have several lines.
  return text.substr((kind == std::string::npos ? text.rfind('\n') : kind) + 1);
}

class ScriptNetwork final : public Trainable {
 public:
  explicit ScriptNetwork(const Config& config) : path_(checked_model_file(config)) {
    std::istringstream bytes(read_file(standard_file_system(), path_, uint64_t{16} << 30U));
    try {
      module_ = torch::jit::load(bytes, at::Device(at::kCPU));
    } catch (const std::exception&) {
      config.refuse_key("model.script", "(", path_,
                        ") is not TorchScript that LibTorch can load; save it with "
                        "torch.jit.script(model).save(FILE), or give weights as model.weights (",
                        cause_in(describe_failure(std::current_exception()).message), ")");
    }
    torch::jit::setAutocastMode(false);  // The interpreter's calls then meet the ordinary autocast.
    list_tensors();
    if (looks_traced()) {
      traits_.flaw =
          cat(path_, " was traced, so its dropout and BatchNorm stay in one mode for both ",
              "training and validation, which spoils one of them; save it with cairn.save_model");
    }
  }

  Tensors run(Function /*function*/, const Tensors& inputs) override {
    // The optimizer changes kernels after the first calls, so a resumed run would round
    // differently.
    const torch::jit::GraphOptimizerEnabledGuard as_written(false);
    c10::IValue output;
    try {
      output = module_.forward({inputs.begin(), inputs.end()});
    } catch (const std::exception& error) {
      if (says_no_engine(error.what())) throw;  // The device knows whether memory was the cause.
      // The interpreter wraps every error in one of its own.
      const std::string cause = cause_in(describe_failure(std::current_exception()).message);
      TORCH_CHECK_WITH(OutOfMemoryError, !is_about_memory(error.what()), cause);
      // `Device::run_pass` gives the remedy for an operator that deterministic mode refuses.
      TORCH_CHECK(cause.find("deterministic") == std::string::npos, path_, ": ", cause);
      refuse(path_, " fails on images of shape ", inputs.front().sizes(),
             "; check data.image_size: ", cause);
    }
    if (!output.isTensor()) {
      refuse(path_, " must return one tensor, and returns ", output.tagKind());
    }
    return {output.toTensor()};
  }

  NamedTensors parameters_by_name() const override { return parameters_; }
  NamedTensors buffers_by_name() const override { return buffers_; }
  ModuleTraits module_traits() const override { return traits_; }

  void set_modes(const std::function<bool(const std::string&)>& trains) override {
    for (auto named : module_.named_modules()) {
      if (named.value.hasattr("training")) named.value.setattr("training", trains(named.name));
    }
  }

 private:
  static bool is_about_memory(std::string_view text) {
    return text.find(" in use") != std::string_view::npos ||
           text.find("out of memory") != std::string_view::npos;
  }

  /// TorchScript does not record which buffers are persistent. In timm's layers, only those of
  /// normalisations and a few others are, and the tables and masks are not.
  static bool is_persistent(const torch::jit::Module& owner, const std::string& buffer) {
    static const std::set<std::string> kept{"running_mean", "running_var", "num_batches_tracked",
                                            "weight",       "bias",        "weights",
                                            "input_min",    "input_max",   "output_min",
                                            "output_max",   "std_bias",    "std_scale"};
    return !owner.type()->repr_str().starts_with("__torch__.timm.") || kept.contains(buffer);
  }

  void list_tensors() {
    std::map<const void*, std::string> first_names;
    const auto is_new = [&](const std::string& name, const at::Tensor& tensor) {
      const auto [first, added] = first_names.emplace(tensor.unsafeGetTensorImpl(), name);
      if (!added) traits_.aliases[name] = first->second;
      return added;
    };
    for (const auto& [name, tensor] : module_.named_parameters()) {
      if (is_new(name, tensor)) parameters_.push_back({.name = name, .tensor = tensor});
    }
    for (const auto& [path, owner] : module_.named_modules()) {
      const auto momentum = owner.type()->findConstant("momentum");
      for (const auto& [own_name, tensor] : owner.named_buffers(/*recurse=*/false)) {
        const std::string name = path.empty() ? own_name : cat(path, ".", own_name);
        if (!is_persistent(owner, own_name)) {
          traits_.constants.push_back(tensor);
        } else if (is_new(name, tensor) && !traits_.keep_apart(name, tensor)) {
          buffers_.push_back({.name = name, .tensor = tensor});
        }
        if (momentum && momentum->isDouble() && own_name.starts_with("running_")) {
          traits_.decays[name] = 1 - momentum->toDouble();
        }
      }
    }
  }

  /// A traced module has layers that depend on the mode, and never asks which mode it is in.
  bool looks_traced() const {
    bool has_modes = false;
    for (const torch::jit::Module& module : module_.modules()) {
      for (const torch::jit::Method& method : module.get_methods()) {
        const std::string code = method.graph()->toString(/*print_source_locations=*/false);
        if (code.find("[name=\"training\"]") != std::string::npos) return false;
        for (const char* sign : {"aten::batch_norm", "dropout", "aten::bernoulli"}) {
          has_modes = has_modes || code.find(sign) != std::string::npos;
        }
      }
    }
    return has_modes;
  }

  std::string path_;
  torch::jit::Module module_;
  NamedTensors parameters_;
  NamedTensors buffers_;
  ModuleTraits traits_;
};

}  // namespace

std::shared_ptr<Trainable> build_script(const Config& config, int64_t /*classes*/) {
  require_named_if_code(config);
  return std::make_shared<ScriptNetwork>(config);
}

}  // namespace cairn
