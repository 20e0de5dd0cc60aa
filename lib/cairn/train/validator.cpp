#include "cairn/train/validator.h"

#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include <algorithm>

#include "cairn/device/autocast.h"
#include "cairn/dist/batch_plan.h"

namespace cairn {

Validator::Validator(const Config& config, Group& group, Device& device, const Task& task,
                     const Dataset& data, int64_t batch_size)
    : config_(config),
      group_(group),
      device_(device),
      task_(task),
      samples_(data.size()),
      loader_(task.source(data, Split::kValidation), device,
              {.capacity = std::min(batch_size, samples_),
               .workers = config.data.workers,
               .prefetch = config.data.prefetch}) {}

at::Tensor Validator::measure_share(const std::vector<Model*>& models) {
  const BatchPlan plan(samples_, loader_.capacity());
  const std::vector<MicroBatch> hand = plan.deal(group_.rank(), group_.size());
  loader_.start(std::ssize(hand), [hand](int64_t number) {
    const MicroBatch& batch = hand[static_cast<size_t>(number)];
    std::vector<SampleRef> samples(static_cast<size_t>(batch.size));
    int64_t index = batch.first;
    for (SampleRef& sample : samples) sample.index = index++;
    return samples;
  });

  const c10::AutoGradMode no_graph(false);
  const at::Tensor table =
      at::zeros({plan.count(), std::ssize(models), std::ssize(task_.metric_names())},
                at::TensorOptions(device_.where()).dtype(at::kDouble));
  for (const MicroBatch& dealt : hand) {
    const Batch batch = loader_.next();
    int64_t column = 0;
    for (Model* model : models) {
      const AutocastScope autocast(device_.where().type(), config_.train.precision);
      model->set_training(false);
      table[dealt.index][column++].copy_(task_.measure(*model, batch));
    }
    loader_.upload_ahead();
  }
  return table.cpu();
}

Json Validator::run(int64_t step, Model& live, Model* ema) {
  std::vector<Model*> models{&live};
  if (ema != nullptr) models.push_back(ema);
  at::Tensor table;
  group_.together([&] { table = measure_share(models); });
  group_.start_sum(table)();
  const at::Tensor sums = table.sum(0);

  Json event = {{"event", "eval"}, {"step", step}, {"samples", samples_}};
  int64_t column = 0;
  for (const char* prefix : {"", "ema_"}) {
    int64_t metric = 0;
    for (const std::string& name : task_.metric_names()) {
      Json& value = event[prefix + name];
      if (column < std::ssize(models)) {
        value = sums[column][metric++].item<double>() / static_cast<double>(samples_);
      }
    }
    ++column;
  }
  return event;
}

}  // namespace cairn
