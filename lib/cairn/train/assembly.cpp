#include "cairn/train/assembly.h"

namespace cairn {
namespace {

StateBytes measure_state(const Trainee& trainee, at::Device device) {
  const auto on_device = [device](const Stateful& part) {
    const std::vector<at::Tensor> tensors = without_names(part.tensors());
    return tensors.front().device() == device ? total_bytes(tensors) : 0;
  };
  int64_t gradients = 0;
  for (const auto& bucket : trainee.gradients.buckets()) {
    gradients += total_bytes(bucket.parameters);
  }
  return {.parameters = on_device(trainee.model),
          .gradients = gradients,
          .optimizer = on_device(*trainee.optimizer),
          .ema = trainee.ema ? on_device(*trainee.ema) : 0};
}

}  // namespace

Assembly::Assembly(const Config& config, Group& group, Device& device, const Splits& data,
                   Ledger& ledger)
    : config_(config),
      device_(device),
      ledger_(ledger),
      task_(find_task(config).make(config, device.where())),
      blank_source_(task_->source(*data.train, Split::kTraining)),
      trainee_(config, data, device.where()),
      stepper_(config, group, device, *task_, *data.train, trainee_) {
  if (data.val) validator_.emplace(config, group, device, *task_, *data.val);
  ledger.set_state(measure_state(trainee_, device.where()));
}

void Assembly::allocate_loaders(int64_t micro_batch) {
  stepper_.allocate_loader(micro_batch);
  if (validator_) validator_->allocate_loader(micro_batch);
}

Forecast Assembly::start_forecast() {
  stepper_.free_loader();
  Workload workload;
  workload.source = blank_source_.get();
  workload.train = [this](const Batch& batch) { stepper_.rehearse(batch); };
  if (validator_) {
    Validator& validator = *validator_;
    validator.free_loader();
    workload.validate = [this, &validator](const Batch& batch) {
      validator.measure(trainee_.model, batch);
    };
    workload.val_batch_for = [&validator](int64_t micro_batch) {
      return validator.batch_size_for(micro_batch);
    };
  }
  workload.prefetch = config_.data.prefetch;
  workload.state = measure_state(trainee_, device_.where());
  workload.transfer_bytes = device_.is_cuda() ? 0 : largest_chunk_bytes(trainee_.model.tensors());
  device_.release_cache();
  return {std::move(workload), device_, ledger_};
}

}  // namespace cairn
