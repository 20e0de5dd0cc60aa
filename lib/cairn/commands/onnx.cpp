#include "cairn/commands/onnx.h"

#include <ATen/ops/rand.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include "cairn/checkpoint/restore.h"
#include "cairn/core/host.h"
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
#include "plain_program.py.inc"
    ;

/// Leaves in `folder` all that to_onnx.py reads.
void prepare_for_python(const TrainedModel& trained, const Json& description, const Path& folder) {
  const Config& config = trained.config;
  FileSystem& files = local_file_system();
  // The tracer does not see into Cairn's own kernels.
  const auto restore = c10::make_scope_exit([] { kernels::set_enabled(true); });
  kernels::set_enabled(false);
  Model model(config, count_outputs(config, trained.classes), at::kCPU);
  ProcessGroup alone{DistEnv()};
  require_fit(*trained.weights, model.tensors(), model.for_file(model.tensors()));
  read_and_broadcast(alone, trained.weights.get(), model.tensors());
  model.set_training(false);
  const c10::AutoGradMode no_graph(false);

  // The graph is made with two images, and is checked with three.
  const auto& describe = find_task(config).describe_input;
  const Json input = describe ? describe(config) : describe_square_input(config);
  auto shape = input.at("input_size").get<std::vector<int64_t>>();
  shape.insert(shape.begin(), 3);
  seed_cpu_random(0);
  const at::Tensor images = at::rand(shape);
  NamedTensors tensors{{.name = "images", .tensor = images},
                       {.name = "expected", .tensor = model.forward(images.clone())}};
  if (config.model.name == kExportedName) {
    copy_file(standard_file_system(), config.model.script.value(), folder / "model.pt2");
    write_file(files, folder / "graph.json",
               Pt2File(files, folder / "model.pt2").graph_text(Pt2File::kEvaluation));
    for (const NamedTensor& named : model.for_file(model.tensors())) {
      tensors.push_back({.name = "model." + named.name, .tensor = named.tensor});
    }
  } else {
    save_trace(model, images.narrow(0, 0, 2).clone(), folder / "model.pt");
  }
  const Json metadata = {{"task", config.task},
                         {"classes", json_text(trained.classes)},
                         {"preprocessing", json_text(input)},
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

  const std::string python = environment_variable("CAIRN_PYTHON").value_or("python3");
  log::info("writing ONNX with ", python);
  const auto succeeded = run_helper({python, folder / "to_onnx.py"}, folder / "log");
  FileSystem& local = local_file_system();
  if (!succeeded || local.exists(folder / "missing")) {
    refuse("writing ONNX needs Python with torch, onnx, onnxscript and onnxruntime, and ", python,
           succeeded ? " lacks " + read_file(local, folder / "missing", kMaxLogBytes)
                     : " cannot be started",
           "; install the package cairn-train, or name another Python in CAIRN_PYTHON");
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
