#include <c10/core/GradMode.h>

#include "cairn/checkpoint/restore.h"
#include "cairn/commands/commands.h"
#include "cairn/commands/prediction_files.h"
#include "cairn/config/python_name.h"
#include "cairn/core/log.h"
#include "cairn/data/levels.h"
#include "cairn/data/loader.h"
#include "cairn/data/python/python_dataset.h"
#include "cairn/data/sources/formats.h"
#include "cairn/dist/batch_plan.h"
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
    if (files.is_folder(path) || hdf5_format().matches(source)) {
      many = with_levels(open_dataset(source), config.data);
    }
  } catch (const Error& error) {
    visit(path, [&error]() -> Image { throw error; });
    return;
  }
  if (!many) visit(path, [&] { return read_image(files, path, config.data); });
  for (int64_t index = 0; many && index < many->size(); ++index) {
    const std::string name = many->sample_name(index);
    const bool is_frame_number = name.starts_with('[') && name.ends_with(']');
    visit(is_frame_number ? cat(path, name) : cat(path / name), [&] { return many->image(index); });
  }
}

/// The user has named its file, on the command line.
std::unique_ptr<Dataset> open_python(FileSystem& files, const Config& config,
                                     const ClassList& classes, const Path& path) {
  const TaskFactory& task = find_task(config);
  DatasetSource source{.files = files,
                       .config = config,
                       .path = path,
                       .split = Split::kValidation,
                       .classes = classes,
                       .labels = task.labels,
                       .is_for_prediction = true};
  if (task.tensors) source.tensors = task.tensors(config);
  std::erase_if(source.tensors,
                [](const TensorDescription& one) { return !one.is_for_prediction; });
  if (task.tensors && source.tensors.empty()) {
    refuse("this model gives nothing for each sample; let the module return a mapping with such ",
           "tensors beside its loss");
  }
  auto data = open_dataset(source);
  require_fitting_images(config, *data);
  return data;
}

/// Visits the batches of a dataset in their order, with the index of each one's first sample.
void visit_batches(const Config& config, const RankContext& context, const Task& task,
                   const Dataset& data, int64_t size,
                   const std::function<void(const Batch&, int64_t)>& visit) {
  const BatchPlan plan(data.size(), size);
  Loader loader(task.source(data, Split::kValidation), *context.device,
                loader_options(config, plan.largest(), context.env.core_share()));
  loader.start(plan.count(), [&plan](int64_t number) {
    std::vector<SampleRef> samples(static_cast<size_t>(plan.at(number).size));
    for (int64_t index = plan.at(number).first; SampleRef& sample : samples) sample.index = index++;
    return samples;
  });
  for (int64_t number = 0; number < plan.count(); ++number) {
    visit(loader.next(), plan.at(number).first);
  }
}

PredictOptions options_for(const PredictRequest& request, const Config& config) {
  if (const Labels labels = find_task(config).labels;
      request.embeddings && labels != Labels::kClass && labels != Labels::kClasses &&
      labels != Labels::kNumbers) {
    refuse("--embeddings is for classifiers and regression, and not for task: ", config.task);
  }
  return {.top = request.top,
          .min_score = request.least_score.value_or(PredictOptions().min_score),
          .wants_table = request.output.has_value(),
          .wants_embeddings = request.embeddings};
}

std::string describe_prediction(const Json& result, const Prediction& prediction) {
  if (prediction.row && prediction.summary.empty() && prediction.lines.empty()) return "";
  std::vector<std::string> facts;
  if (!prediction.summary.empty()) facts.push_back(prediction.summary);
  if (prediction.picture && result.contains("picture")) {
    facts.push_back("drawn in " + result.at("picture").get<std::string>());
  }
  if (prediction.mask && result.contains("mask")) {
    facts.push_back("with the mask " + result.at("mask").get<std::string>());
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
  std::vector<std::string> overrides = on_this_machine({"data.bad_images=skip"});
  overrides.insert(overrides.end(), request.overrides.begin(), request.overrides.end());
  TrainedModel trained = open_trained_model(files, request.source, request.ema, overrides);
  if (trained.checkpoint) log::info("predicting with ", trained.describe());
  Config& config = trained.config;
  config.train.precision = "fp32";
  for (const Path& path : request.images) {
    if (const auto named = PythonName::parse(absolute_path(path))) {
      config.more_trust.push_back(named->file);
    }
  }
  ProcessGroup alone{DistEnv()};
  const RankContext context = set_up_single_process(config, alone.env(), gpus);

  Model model(config, count_outputs(config, trained.classes), context.device->where());
  require_fit(*trained.weights, model.tensors(), model.state_dict());
  read_and_broadcast(alone, trained.weights.get(), model.tensors());
  model.set_training(false);
  const auto task = find_task(config).make(config, trained.classes, context.device->where());
  const c10::AutoGradMode no_graph(false);
  const PredictOptions options = options_for(request, config);

  PredictionFiles written(files, request.output);
  const auto give = [&](const std::string& name, const Prediction& prediction) {
    Json result = {{"path", name}};
    result.update(prediction.answer);
    if (request.writes_files) written.write(result, prediction);
    use(result, describe_prediction(result, prediction));
  };
  const auto answer = [&](const std::string& name, const std::function<Image()>& read) {
    Image image;
    try {
      image = read();
      if (image.has_lost_band) {
        throw BadImage(name +
                       " has a further channel, such as infrared, that this model does not take");
      }
    } catch (const Error& error) {
      use({{"path", name}, {"error", error.what()}}, "");
      return;
    }
    if (!image.is_prepared) require_normalisation(config);
    give(name, task->predict(model, std::move(image), options));
  };
  constexpr int64_t kUsualBatch = 8;
  const int64_t batch_size = config.train.val_batch.value_or(
      trained.checkpoint ? trained.checkpoint->manifest.run.layout.micro_batch : kUsualBatch);
  for (const Path& path : request.images) {
    if (!PythonName::parse(path)) {
      visit_images(files, config, path, answer);
      continue;
    }
    const auto data = open_python(files, config, trained.classes, absolute_path(path));
    if (data->find_field(Field::Kind::kTensor) == nullptr) {
      for (int64_t index = 0; index < data->size(); ++index) {
        answer(cat(path, "[", index, "]"), [&] { return data->image(index); });
      }
      continue;
    }
    visit_batches(config, context, *task, *data, batch_size,
                  [&](const Batch& batch, int64_t index) {
                    for (const Prediction& one : task->predict_batch(model, batch, options)) {
                      give(cat(path, "[", index++, "]"), one);
                    }
                  });
  }
  written.finish();
}

}  // namespace cairn
