#include "cairn/train/validator.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include "cairn/device/autocast.h"
#include "cairn/dist/batch_plan.h"

namespace cairn {

int64_t Validator::batch_size_for(int64_t micro_batch) const {
  return BatchPlan(data_.size(), config_.train.val_batch.value_or(micro_batch)).largest();
}

void Validator::allocate_loader(int64_t micro_batch) {
  loader_ = std::make_unique<Loader>(task_.source(data_, Split::kValidation), device_,
                                     Loader::Options{.capacity = batch_size_for(micro_batch),
                                                     .workers = config_.data.workers,
                                                     .prefetch = config_.data.prefetch});
}

at::Tensor Validator::measure(Model& model, const Batch& batch) const {
  const c10::AutoGradMode no_graph(false);
  const AutocastScope autocast(device_.where().type(), config_.train.precision);
  model.set_training(false);
  return task_.measure(model, batch);
}

at::Tensor Validator::measure_share(const std::vector<Model*>& models,
                                    const std::function<bool()>& gives_up) {
  const BatchPlan plan(data_.size(), loader_->capacity());
  const std::vector<MicroBatch> hand = plan.deal(group_.rank(), group_.size());
  loader_->start(std::ssize(hand), [hand](int64_t number) {
    const MicroBatch& batch = hand[static_cast<size_t>(number)];
    std::vector<SampleRef> samples(static_cast<size_t>(batch.size));
    int64_t index = batch.first;
    for (SampleRef& sample : samples) sample.index = index++;
    return samples;
  });

  const at::Tensor table =
      at::zeros({plan.count(), std::ssize(models), 1 + std::ssize(task_.metric_names())},
                at::TensorOptions(device_.where()).dtype(at::kDouble));
  for (const MicroBatch& dealt : hand) {
    if (gives_up()) break;
    const Batch batch = loader_->next();
    note_progress();
    int64_t column = 0;
    for (Model* model : models) table[dealt.index][column++].copy_(measure(*model, batch));
    loader_->upload_ahead();
  }
  return table.cpu();
}

Json Validator::run(int64_t step, Model& live, Ema* ema, const std::function<bool()>& gives_up) {
  bool gave_up = false;
  const auto share_of = [&](const std::vector<Model*>& models) {
    return measure_share(models, [&] { return gave_up = gave_up || gives_up(); });
  };
  at::Tensor table;
  group_.together([&] {
    const bool takes_turns = ema != nullptr && config_.ema.on_host;
    table = share_of(ema != nullptr && !takes_turns ? std::vector{&live, &ema->model()}
                                                    : std::vector{&live});
    if (!takes_turns) return;
    ema->swap_with_live();
    const auto swap_back = c10::make_scope_exit([ema] { ema->swap_with_live(); });
    table = at::cat({table, share_of({&live})}, 1);
  });
  if (!join(group_.gather(gave_up ? "yes" : ""), "").empty()) return nullptr;
  group_.sum(table);
  const auto sums = table.accessor<double, 3>();

  const auto total = [&sums](int64_t column, int64_t metric) {
    double sum = 0;
    for (int64_t batch = 0; batch < sums.size(0); ++batch) sum += sums[batch][column][metric];
    return sum;
  };
  const double samples = total(0, 0);
  if (samples == 0) refuse("no validation image can be decoded; run `cairn data check`");
  Json event = {{"event", "eval"}, {"step", step}, {"samples", std::llround(samples)}};
  int64_t column = 0;
  for (const char* prefix : {"", "ema_"}) {
    int64_t metric = 0;
    for (const std::string& name : task_.metric_names()) {
      event[prefix + name] =
          column < sums.size(1) ? Json(total(column, ++metric) / samples) : Json();
    }
    ++column;
  }
  return event;
}

std::set<std::string> gather_bad_images(Group& group, const Task& task) {
  std::set<std::string> problems;
  for (const std::string& text : group.gather(json_text(task.bad_images().take_new()))) {
    problems.merge(Json::parse(text).get<std::set<std::string>>());
  }
  return problems;
}

}  // namespace cairn
