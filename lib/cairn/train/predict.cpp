#include <c10/core/GradMode.h>

#include "cairn/checkpoint/restore.h"
#include "cairn/tasks/tasks.h"
#include "cairn/train/commands.h"
#include "cairn/train/layout.h"
#include "cairn/train/trained.h"

namespace cairn {

void predict(FileSystem& files, const PredictRequest& request,
             const std::function<void(const Json&)>& use, Gpus& gpus) {
  // A run's choice of device and memory is for its own machine.
  std::vector<std::string> overrides{"device=auto", "device_map=null", "memory.limit=null",
                                     "memory.limit_by_rank=null"};
  overrides.insert(overrides.end(), request.overrides.begin(), request.overrides.end());
  const TrainedModel trained = open_trained_model(files, request.source, request.ema, overrides);
  const Config& config = trained.config;
  Group alone{Placement()};
  Workplace work = choose_workplace(config, alone.place(), gpus, std::nullopt);
  prepare_workplace(work, config, alone.place());

  Model model(config, std::ssize(trained.classes), work.device->where());
  require_fit(*trained.weights, model.tensors(), model.tensors());
  read_and_share(alone, trained.weights.get(), model.tensors());
  model.set_training(false);
  const auto task = find_task(config).make(config, trained.classes, work.device->where());
  const c10::AutoGradMode no_graph(false);
  for (const Path& path : request.images) {
    Json result = {{"path", path.string()}};
    Image image;
    try {
      image = read_image(files, path);
    } catch (const Error& error) {
      result["error"] = error.what();
    }
    if (!image.pixels.empty()) {
      result.update(task->predict(model, std::move(image), {.top = request.top}).answer);
    }
    use(result);
  }
}

}  // namespace cairn
