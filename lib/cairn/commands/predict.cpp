#include <c10/core/GradMode.h>

#include "cairn/checkpoint/restore.h"
#include "cairn/commands/commands.h"
#include "cairn/commands/prediction_files.h"
#include "cairn/core/log.h"
#include "cairn/data/sources/formats.h"
#include "cairn/setup/load_config.h"
#include "cairn/setup/rank_context.h"
#include "cairn/setup/trained_model.h"
#include "cairn/tasks/tasks.h"

namespace cairn {
namespace {

using ImageVisitor =
    std::function<void(const std::string& name, const std::function<Image()>& read)>;

/// Visits the file, or each image of a folder, or each frame of an HDF5 file.
void visit_images(FileSystem& files, const Config& config, const Path& path,
                  const ImageVisitor& visit) {
  const DatasetSource source{
      .files = files, .config = config, .path = path, .classes = {}, .labels = Labels::kNone};
  std::unique_ptr<Dataset> many;
  try {
    if (files.is_folder(path) || hdf5_format().matches(source)) many = open_dataset(source);
  } catch (const Error& error) {
    visit(path, [&error]() -> Image { throw error; });
    return;
  }
  if (!many) visit(path, [&] { return read_image(files, path, config.data.white_level); });
  for (int64_t index = 0; many && index < many->size(); ++index) {
    const std::string name = many->sample_name(index);
    const bool is_frame_number = name.starts_with('[') && name.ends_with(']');
    visit(is_frame_number ? cat(path, name) : cat(path / name), [&] { return many->image(index); });
  }
}

std::string describe_prediction(const Json& result, const Prediction& prediction) {
  if (prediction.row && prediction.summary.empty() && prediction.lines.empty()) return "";
  std::vector<std::string> facts;
  if (!prediction.summary.empty()) facts.push_back(prediction.summary);
  if (prediction.picture && result.contains("picture")) {
    facts.push_back("drawn in " + result.at("picture").get<std::string>());
  }
  if (facts.empty() && prediction.lines.empty()) facts.push_back(json_text(prediction.answer));
  std::string text =
      cat(result.at("path").get<std::string>(), facts.empty() ? "" : ": ", join(facts, ", "), '\n');
  for (const std::string& line : prediction.lines) text += line + '\n';
  return text;
}

}  // namespace

void predict(FileSystem& files, const PredictRequest& request,
             const std::function<void(const Json&, const std::string&)>& use, Gpus& gpus) {
  std::vector<std::string> overrides =
      on_this_machine({"data.bad_images=skip", "train.precision=fp32"});
  overrides.insert(overrides.end(), request.overrides.begin(), request.overrides.end());
  const TrainedModel trained = open_trained_model(files, request.source, request.ema, overrides);
  if (trained.checkpoint) log::info("predicting with ", trained.describe());
  const Config& config = trained.config;
  ProcessGroup alone{DistEnv()};
  const RankContext context = set_up_single_process(config, alone.env(), gpus);

  Model model(config, count_outputs(config, trained.classes), context.device->where());
  require_fit(*trained.weights, model.tensors(), model.for_file(model.tensors()));
  read_and_broadcast(alone, trained.weights.get(), model.tensors());
  model.set_training(false);
  const auto task = find_task(config).make(config, trained.classes, context.device->where());
  const c10::AutoGradMode no_graph(false);
  PredictOptions options{.top = request.top};
  options.min_score = request.least_score.value_or(options.min_score);
  PredictionFiles written(files, request.output);
  const auto answer = [&](const std::string& name, const std::function<Image()>& read) {
    Json result = {{"path", name}};
    std::string text;
    Image image;
    try {
      image = read();
    } catch (const Error& error) {
      result["error"] = error.what();
    }
    if (!image.pixels.empty()) {
      const Prediction prediction = task->predict(model, std::move(image), options);
      result.update(prediction.answer);
      if (request.writes_files) written.write(result, prediction);
      text = describe_prediction(result, prediction);
    }
    use(result, text);
  };
  for (const Path& path : request.images) visit_images(files, config, path, answer);
  written.finish();
}

}  // namespace cairn
