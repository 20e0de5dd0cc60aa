#include "cairn/commands/onnx.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/rand.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include "cairn/checkpoint/restore.h"
#include "cairn/core/log.h"
#include "cairn/core/temporary_files.h"
#include "cairn/device/device.h"
#include "cairn/formats/pt2_file.h"
#include "cairn/formats/torch_file.h"
#include "cairn/kernels/kernels.h"
#include "cairn/launch/helper_process.h"
#include "cairn/models/model_file.h"
#include "cairn/models/tracing.h"
#include "cairn/tasks/tasks.h"

namespace cairn {
namespace {

constexpr const char* kOnnxScript =
#include "to_onnx.py.inc"
    ;
constexpr const char* kPlainProgramScript =
#include "cairn/formats/tensor_file.h"
#include "plain_program.py.inc"
    ;

/// The graph is made with two samples, and is checked with three.
constexpr int64_t kSamples = 3;

/// What the ONNX model takes and gives.
struct Signature {
  Function function = Function::kForward;
  NamedTensors inputs;
  Json free_axes = Json::array();  ///< Those of each input beside the batch's.
  std::vector<std::string> outputs;
  Json preprocessing;
};

Signature signature_for_images(const Config& config) {
  const auto& describe = find_task(config).describe_input;
  Json input = describe ? describe(config) : describe_image_input(config);
  auto shape = input.at("input_size").get<std::vector<int64_t>>();
  shape.insert(shape.begin(), kSamples);
  if (config.data.prepared) input = {{"input_size", input.at("input_size")}};
  return {.inputs = {{.name = "images", .tensor = at::rand(shape)}},
          .free_axes = Json::array({Json::array()}),
          .outputs = {"output"},
          .preprocessing = input};
}

Signature signature_for_job(const JobDescription& job) {
  Signature signature{
      .function = Function::kPredict, .inputs = {}, .outputs = job.outputs, .preprocessing = {}};
  for (const TensorDescription& input : job.inputs) {
    if (!input.is_for_prediction) continue;
    std::vector<int64_t> shape = input.sizes;
    shape.insert(shape.begin(), kSamples);
    const at::ScalarType type = type_named(input.type);
    // Ones are sound as a mask, as a count, and as an index into any table with a choice.
    signature.inputs.push_back(
        {.name = input.name,
         .tensor = (at::isFloatingType(type) ? at::rand(shape) : at::ones(shape)).to(type)});
    Json& axes = signature.free_axes.emplace_back(Json::array());
    for (size_t axis = 0; axis < input.sizes.size(); ++axis) {
      if (input.least[axis] != input.most[axis]) axes.push_back(axis + 1);
    }
  }
  return signature;
}

/// Leaves in `folder` all that to_onnx.py reads.
void prepare_for_python(const TrainedModel& trained, const Json& description, const Path& folder) {
  Config config = trained.config;
  config.train.precision = "fp32";
  FileSystem& files = local_file_system();
  // The tracer does not see into Cairn's own kernels.
  const auto restore = c10::make_scope_exit([] { kernels::set_enabled(true); });
  kernels::set_enabled(false);
  Model model(config, count_outputs(config, trained.classes), at::kCPU);
  ProcessGroup alone{DistEnv()};
  require_fit(*trained.weights, model.tensors(), model.state_dict());
  read_and_broadcast(alone, trained.weights.get(), model.tensors());
  model.set_training(false);
  const c10::AutoGradMode no_graph(false);

  std::optional<Pt2File> exported;
  if (config.model.name == kExportedName) {
    copy_file(standard_file_system(), config.model.script.value(), folder / "model.pt2");
    exported.emplace(files, folder / "model.pt2");
  }
  const std::optional<JobDescription> job = exported ? exported->description().job : std::nullopt;
  seed_cpu_random(0);
  const Signature signature = job ? signature_for_job(*job) : signature_for_images(config);
  NamedTensors tensors;
  Tensors copies;
  Json input_names = Json::array();
  for (const auto& [name, tensor] : signature.inputs) {
    tensors.push_back({.name = "input." + name, .tensor = tensor});
    copies.push_back(tensor.clone());
    input_names.push_back(name);
  }
  const Tensors expected = model.run(signature.function, copies);
  for (size_t place = 0; const std::string& name : signature.outputs) {
    tensors.push_back({.name = "output." + name, .tensor = expected.at(place++)});
  }
  const char* const program = job ? Pt2File::kPrediction : Pt2File::kEvaluation;
  if (exported) {
    write_file(files, folder / "graph.json", exported->graph_text(program));
    for (const NamedTensor& named : model.for_file(model.tensors())) {
      tensors.push_back({.name = "model." + named.name, .tensor = named.tensor});
    }
  } else {
    save_trace(model, signature.inputs.front().tensor.narrow(0, 0, 2).clone(), folder / "model.pt");
  }
  write_file(files, folder / "signature.json",
             json_text({{"program", program},
                        {"inputs", input_names},
                        {"free_axes", signature.free_axes},
                        {"outputs", signature.outputs},
                        {"scale", config.data.target_std.value_or(std::vector<double>())},
                        {"shift", config.data.target_mean.value_or(std::vector<double>())}}));
  const Json metadata = {{"task", config.task},
                         {"classes", json_text(trained.classes)},
                         {"preprocessing", json_text(signature.preprocessing)},
                         {"config", json_text(description)}};
  const auto file = files.write(folder / "inputs.pth", 0);
  write_torch_file({{"metadata", metadata}}, tensors,
                   [&file](std::string_view piece) { file->append(piece); });
  write_file(files, folder / "to_onnx.py", kOnnxScript);
  write_file(files, folder / "plain_program.py", kPlainProgramScript);
}

}  // namespace

void write_onnx(FileSystem& files, const TrainedModel& trained, const Json& description,
                const Path& output) {
  constexpr uint64_t kMaxLogBytes = uint64_t{64} << 20U;
  const TemporaryFolder temporary("cairn-onnx-");
  const Path& folder = temporary.path();
  prepare_for_python(trained, description, folder);

  const std::string python = python_program();
  log::info("writing ONNX with ", python);
  const auto succeeded = run_helper({python, folder / "to_onnx.py"}, folder / "log");
  FileSystem& local = local_file_system();
  if (!succeeded || local.exists(folder / "missing")) {
    refuse("writing ONNX needs Python with torch, onnx, onnxscript and onnxruntime, and ", python,
           succeeded ? " lacks " + read_file(local, folder / "missing", kMaxLogBytes)
                     : " cannot be started",
           "; install them, or name another Python in CAIRN_PYTHON");
  }
  const bool has_answer = local.exists(folder / "answer");
  const std::string answer =
      read_file(local, folder / (has_answer ? "answer" : "log"), kMaxLogBytes);
  if (!*succeeded) {
    fail("cannot write ", output, ": ", answer.empty() ? python + " failed" : answer);
  }
  const auto written = local.open(folder / "model.onnx");
  replace_file(files, output,
               [&written](WritableFile& out) { append_file(*written, written->size(), out); });
  log::info(answer);
}

}  // namespace cairn
