// Runs one part of the library, and writes tensors for the Python tests to compare with timm's.
//
//   cairn_probe model OUT IN KEY=VALUE...    logits and gradients for the images and labels in IN
//   cairn_probe batches OUT EPOCHS KEY=VALUE...   the inputs of each epoch, in order
#include <ATen/ops/cross_entropy_loss.h>

#include <iostream>

#include "cairn/checkpoint/restore.h"
#include "cairn/config/reader.h"
#include "cairn/data/normaliser.h"
#include "cairn/data/transform.h"
#include "cairn/formats/safetensors.h"
#include "cairn/tasks/task.h"

namespace cairn {
namespace {

NamedTensors probe_model(const Config& config, const Path& input) {
  const SafetensorsReader reader(local_file_system(), input);
  Model model(config, reader.read("classes").item<int64_t>(), at::kCPU);
  Group alone{Placement()};
  restore_tensors(local_file_system(), alone, config.model.weights.value(), model.tensors());
  const at::Tensor images = reader.read("images").contiguous(at::MemoryFormat::ChannelsLast);

  model.set_training(false);
  NamedTensors results{{.name = "eval_logits", .tensor = model.forward(images)}};
  model.set_training(true);
  results.push_back({.name = "logits", .tensor = model.forward(images)});
  at::cross_entropy_loss(results.back().tensor, reader.read("labels")).backward();
  for (const auto& [name, parameter] : model.parameters()) {
    results.push_back({.name = name, .tensor = parameter.grad()});
  }
  results.insert(results.end(), model.buffers().begin(), model.buffers().end());
  return results;
}

NamedTensors probe_batches(Config config, int64_t epochs) {
  resolve_image_settings(config, 32);
  const auto data = open_dataset(local_file_system(), config, "data.train", config.data.train, {});
  const auto device = make_cpu_device();
  const auto task = make_classification(config, at::kCPU);
  NamedTensors results;
  const auto add = [&](const std::string& name, Split split,
                       const std::function<SampleRef(int64_t)>& sample_at) {
    const auto source = task->source(*data, split);
    const Batch batch = source->allocate(*device, data->size());
    for (int64_t row = 0; row < data->size(); ++row) source->load(sample_at(row), batch, row);
    results.push_back(
        {.name = name + ".images", .tensor = Normaliser(config.data, at::kCPU)(batch[0])});
    results.push_back({.name = name + ".labels", .tensor = batch[1]});
  };
  add("val", Split::kValidation, [](int64_t row) { return SampleRef{.index = row}; });
  for (int64_t epoch = 0; epoch < epochs; ++epoch) {
    const SampleOrder order(config.seed, epoch, data->size());
    add(cat(epoch), Split::kTraining, [&order](int64_t row) { return order.at(row); });
  }
  return results;
}

void probe(const std::vector<std::string>& words) {
  if (words.size() < 3) refuse("see the head of probe.cpp for usage");
  Config config;
  apply_overrides(config, {words.begin() + 3, words.end()});
  const NamedTensors results = words[0] == "model" ? probe_model(config, words[2])
                                                   : probe_batches(config, std::stoi(words[2]));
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
