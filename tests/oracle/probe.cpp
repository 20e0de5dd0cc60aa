// Runs one part of the library, and writes tensors for the Python tests to compare with timm's.
//
//   cairn_probe model OUT IN KEY=VALUE...    logits and gradients for the images and labels in IN
//   cairn_probe detector OUT IN KEY=VALUE...  the same for a detector, with boxes for labels
//   cairn_probe batches OUT EPOCHS KEY=VALUE...   the inputs of each epoch, in order
//   cairn_probe operations OUT IMAGE   RandAugment's, as NAME.STRENGTH.SIGN.INCREASING.FILTER
//   cairn_probe mixing OUT IN KEY=VALUE...   the images in IN as 2,000 steps would mix them
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/scalar_tensor.h>

#include <iostream>

#include "cairn/config/key.h"
#include "cairn/config/reader.h"
#include "cairn/data/loader.h"
#include "cairn/data/transforms/classification.h"
#include "cairn/data/transforms/mixup.h"
#include "cairn/data/transforms/normaliser.h"
#include "cairn/data/transforms/rand_augment.h"
#include "cairn/formats/safetensors.h"
#include "cairn/kernels/kernels.h"
#include "cairn/models/architectures.h"
#include "cairn/tasks/detectors/detector.h"
#include "cairn/tasks/tasks.h"
#include "cairn/weights/load.h"

namespace cairn {
namespace {

/// The labels are rows of the image's number, the class and the edges.
at::Tensor detector_loss(const Config& config, Model& model, const at::Tensor& images,
                         int64_t classes, const at::Tensor& labels, NamedTensors& results) {
  const auto detector = find_detector(config).make({.config = config,
                                                    .classes = classes,
                                                    .width = images.size(3),
                                                    .height = images.size(2),
                                                    .device = at::kCPU});
  Batch targets;
  for (Task::TensorSpec& spec : detector->target_spec()) {
    spec.sizes.insert(spec.sizes.begin(), images.size(0));
    targets.push_back(at::empty(spec.sizes, spec.type));
  }
  std::vector<std::vector<Box>> objects(static_cast<size_t>(images.size(0)));
  for (int64_t i = 0; i < labels.size(0); ++i) {
    const auto* row = row_of<float>(labels, i);
    objects.at(static_cast<size_t>(row[0]))
        .push_back({.left = row[2],
                    .top = row[3],
                    .right = row[4],
                    .bottom = row[5],
                    .label = static_cast<int32_t>(row[1])});
  }
  for (int64_t row = 0; const auto& own : objects) detector->encode(own, targets, row++);
  const Detector::Outputs outputs = detector->run(model, images);
  const at::Tensor terms = detector->loss_terms(outputs, targets).sum(0);
  results.push_back({.name = "logits", .tensor = outputs.front()});
  results.push_back({.name = "terms", .tensor = terms});
  results.push_back({.name = "loss", .tensor = detector->loss(terms).value});
  return results.back().tensor;
}

NamedTensors probe_model(Config config, const Path& input, bool detects) {
  expand_script_name(config);
  if (const std::string& task = find_architecture(config).task; !task.empty()) config.task = task;
  resolve_task_and_model(config);
  const SafetensorsReader reader(local_file_system(), input);
  const auto classes = reader.read("classes").item<int64_t>();
  Model model(config, classes, at::kCPU);
  ProcessGroup alone{DistEnv()};
  if (config.model.weights) {
    load_weights(local_file_system(), alone, config, model, model.head() + ".");
  }
  const at::Tensor images = reader.read("images").contiguous(at::MemoryFormat::ChannelsLast);

  model.set_training(false);
  NamedTensors results{{.name = "eval_logits", .tensor = model.forward(images)}};
  model.set_training(true);
  seed_cpu_random(static_cast<uint64_t>(config.seed));
  if (detects) {
    detector_loss(config, model, images, classes, reader.read("labels"), results).backward();
  } else {
    results.push_back({.name = "logits", .tensor = model.forward(images)});
    at::cross_entropy_loss(results.back().tensor, reader.read("labels")).backward();
  }
  for (const auto& [name, parameter] : model.parameters()) {
    if (parameter.grad().defined()) results.push_back({.name = name, .tensor = parameter.grad()});
  }
  results.insert(results.end(), model.buffers().begin(), model.buffers().end());
  return results;
}

NamedTensors probe_batches(Config config, int64_t epochs) {
  resolve_image_settings(config, {.width = 32, .height = 32});
  resolve_sticky_keys(config);
  const auto data = open_dataset(
      {.files = local_file_system(), .config = config, .path = config.data.train, .classes = {}});
  const auto device = make_cpu_device();
  const auto task = classification_task().make(config, data->classes(), at::kCPU);
  NamedTensors results;
  const auto add = [&](const std::string& name, Split split,
                       const std::function<SampleRef(int64_t)>& sample_at) {
    const auto source = task->source(*data, split);
    Batch batch = source->allocate(*device, data->size());
    for (int64_t row = 0; row < data->size(); ++row) {
      source->load(std::array{sample_at(row)}, *device, batch, row);
    }
    results.push_back(
        {.name = name + ".images", .tensor = Normaliser(config.data, at::kCPU)(batch[0])});
    results.push_back({.name = name + ".labels", .tensor = batch[1]});
  };
  add("val", Split::kValidation, [](int64_t row) { return SampleRef{.index = row}; });
  for (int64_t epoch = 0; epoch < epochs; ++epoch) {
    const SampleSequence order(config, *data);
    add(cat(epoch), Split::kTraining, [&](int64_t row) { return order.at(epoch, row); });
  }
  return results;
}

NamedTensors probe_operations(const Path& path) {
  NamedTensors results;
  for (const RandOperation& operation : rand_operations()) {
    for (const int magnitude : {0, 3, 9, 10}) {
      for (unsigned bits = 0; bits < 8; ++bits) {
        const RandDraw draw{.strength = magnitude / 10.0,
                            .sign = (bits & 1U) == 0 ? 1.0 : -1.0,
                            .increasing = (bits & 2U) != 0,
                            .filter = (bits & 4U) == 0 ? Filter::kBilinear : Filter::kBicubic,
                            .fill = {124, 116, 104}};
        Image image = read_image(local_file_system(), path);
        operation.apply(image, draw);
        results.push_back(
            {.name = cat(operation.name, ".", magnitude, ".", draw.sign, ".", draw.increasing, ".",
                         bits / 4),
             .tensor = at::from_blob(image.pixels.data(), {image.height, image.width, 3}, at::kByte)
                           .clone()});
      }
    }
  }
  return results;
}

NamedTensors probe_mixing(const Config& config, const Path& input) {
  const at::Tensor images = SafetensorsReader(local_file_system(), input).read("images");
  NamedTensors results;
  for (int64_t step = 1; step <= 2000; ++step) {
    const MixedImages mixed =
        mix_images(images, config.augment, random_key(config.seed, Purpose::kMixing, step));
    results.push_back({.name = cat(step, ".images"), .tensor = mixed.images});
    results.push_back({.name = cat(step, ".share"), .tensor = at::scalar_tensor(mixed.lam)});
  }
  return results;
}

void probe(const std::vector<std::string>& words) {
  if (words.size() < 3) refuse("see the head of probe.cpp for usage");
  Config config;
  apply_overrides(config, {words.begin() + 3, words.end()});
  kernels::set_enabled(config.train.own_kernels);
  NamedTensors results;
  if (words[0] == "model" || words[0] == "detector") {
    results = probe_model(config, words[2], words[0] == "detector");
  }
  if (words[0] == "batches") results = probe_batches(config, std::stoi(words[2]));
  if (words[0] == "operations") results = probe_operations(words[2]);
  if (words[0] == "mixing") results = probe_mixing(config, words[2]);
  const auto file = local_file_system().write(words[1], 0);
  write_safetensors(results, [&file](std::string_view piece) { file->append(piece); });
}

}  // namespace
}  // namespace cairn

int main(int argc, char** argv) {
  try {
    cairn::probe({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
