#include "cairn/train/validator.h"

#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include <numeric>
#include "cairn/device/autocast.h"
#include "cairn/image/grid.h"

namespace cairn {
namespace {

/// Runs `work` with the model as validation has it.
template <class Work>
auto evaluating(Model& model, Device& device, const Config& config, const Batch& batch,
                const Work& work) {
  const c10::AutoGradMode no_graph(false);
  const AutocastScope autocast(device.where().type(), config.train.precision);
  model.set_training(false);
  decltype(work()) result;
  device.run_pass(batch.front().size(0), [&] { result = work(); });
  return result;
}

/// Returns null for rows that the host has yet to work out.
const at::Tensor* ready_rows(const EvalRows& rows) {
  const auto* const recorded = std::get_if<RecordedRows>(&rows);
  return recorded != nullptr ? &recorded->rows : std::get_if<at::Tensor>(&rows);
}

std::vector<int64_t> find_first_rows(const Task& task, const Dataset& data) {
  std::vector<int64_t> rows = task.count_pieces(data);
  if (rows.empty()) return rows;
  rows.insert(rows.begin(), 0);
  std::partial_sum(rows.begin(), rows.end(), rows.begin());
  return rows;
}

}  // namespace

Validator::Validator(const Config& config, ProcessGroup& group, Device& device, const Task& task,
                     const Dataset& data)
    : config_(config),
      group_(group),
      device_(device),
      task_(task),
      data_(data),
      first_rows_(find_first_rows(task, data)),
      table_(at::zeros({config.ema.decay ? 2 : 1, row_count(), 1 + task.eval_width()},
                       device.where())) {}

SampleRef Validator::sample_in(int64_t row) const {
  if (first_rows_.empty()) return {.index = row};
  const auto first = std::ranges::upper_bound(first_rows_, row) - 1;
  return {.index = first - first_rows_.begin(), .piece = row - *first};
}

int64_t Validator::batch_size_for(int64_t micro_batch) const {
  return BatchPlan(row_count(), config_.train.val_batch.value_or(micro_batch)).largest();
}

void Validator::allocate_loader(int64_t micro_batch) {
  loader_ = std::make_unique<Loader>(
      task_.source(data_, Split::kValidation), device_,
      loader_options(config_, batch_size_for(micro_batch), group_.env().core_share()));
}

EvalRows Validator::eval_step(Model& model, const Batch& batch) const {
  EvalRows rows =
      evaluating(model, device_, config_, batch, [&] { return task_.eval_step(model, batch); });
  // Copying them into the table would broadcast some other shapes without a word.
  const std::array wanted{batch.front().size(0), task_.eval_width()};
  if (const at::Tensor* const ready = ready_rows(rows);
      ready != nullptr && ready->sizes() != at::IntArrayRef(wanted)) {
    refuse("the task's eval_step returned ", ready->sizes(), ", but must return ",
           at::IntArrayRef(wanted), ": eval_width numbers for each sample");
  }
  return rows;
}

void Validator::start(const std::vector<MicroBatch>& shard, int64_t step) {
  loader_->start(std::ssize(shard), [this, shard, step](int64_t number) {
    const MicroBatch& batch = shard[static_cast<size_t>(number)];
    std::vector<SampleRef> samples(static_cast<size_t>(batch.size));
    int64_t position = batch.first;
    for (SampleRef& sample : samples) sample = sample_in(step * position++);
    return samples;
  });
}

void Validator::evaluate_batch(Model& model, const Batch& batch, int64_t plane,
                               const MicroBatch& samples, std::vector<HostRows>& on_host) {
  const at::Tensor rows = table_[plane].narrow(0, samples.first, samples.size);
  rows.select(1, 0).copy_(batch.back());
  EvalRows found = eval_step(model, batch);
  if (auto* recorded = std::get_if<RecordedRows>(&found);
      recorded != nullptr && !recorded->record.empty()) {
    records_.at(static_cast<size_t>(plane)).push_back(std::move(recorded->record));
  }
  if (const at::Tensor* const ready = ready_rows(found)) {
    rows.slice(1, 1).copy_(*ready);
    return;
  }
  const auto threads = static_cast<size_t>(std::clamp<int64_t>(group_.env().core_share(), 1, 8));
  if (on_host.size() >= threads) on_host[on_host.size() - threads].values.wait();
  // A future keeps its function, and so all that the work holds, unless that is taken out of it.
  auto work = [rest = std::get<PendingRows>(std::move(found))]() mutable {
    return std::exchange(rest, nullptr)();
  };
  on_host.push_back({.plane = plane,
                     .samples = samples,
                     .values = std::async(std::launch::async, std::move(work))});
}

void Validator::collect(HostRows& rows) {
  std::vector<float> values = rows.values.get();
  const at::Tensor place =
      results_[rows.plane].narrow(0, rows.samples.first, rows.samples.size).slice(1, 1);
  if (std::ssize(values) != place.numel()) {
    refuse("the work from the task's eval_step gave ", values.size(), " numbers, but must give ",
           place.numel(), ": eval_width numbers for each sample");
  }
  place.copy_(at::from_blob(values.data(), place.sizes()));
}

void Validator::evaluate_shard(Model& model, Ema* ema, int64_t plane,
                               const std::function<bool()>& should_abort,
                               std::vector<HostRows>& on_host) {
  const auto shard =
      BatchPlan(row_count(), loader_->capacity()).shard(group_.rank(), group_.size());
  start(shard, 1);
  for (const MicroBatch& micro : shard) {
    if (should_abort()) break;
    const Batch batch = loader_->next();
    kick_watchdog();
    evaluate_batch(model, batch, plane, micro, on_host);
    if (ema != nullptr) {
      ema->swap_with_live();
      const auto swap_back = c10::make_scope_exit([ema] { ema->swap_with_live(); });
      evaluate_batch(model, batch, plane + 1, micro, on_host);
    }
    fell_back_ = fell_back_ || device_.has_fallen_back(micro.size);
    loader_->upload_ahead();
  }
}

Json Validator::run(int64_t step, Model& live, Ema* ema, const std::function<bool()>& should_abort,
                    const std::function<void()>& swap_ema) {
  bool aborted = false;
  const auto watch = [&] { return aborted = aborted || should_abort(); };
  results_.reset();
  records_ = {};
  std::vector<HostRows> on_host;
  const bool takes_turns = ema != nullptr && !ema->swaps_quickly();
  group_.all_or_none([&] {
    table_.zero_();
    evaluate_shard(live, takes_turns ? nullptr : ema, 0, watch, on_host);
  });
  if (takes_turns && !group_.any(aborted)) {
    const auto swap = [&] { swap_ema ? swap_ema() : ema->swap_with_live(); };
    swap();
    try {
      group_.all_or_none([&] { evaluate_shard(live, nullptr, 1, watch, on_host); });
    } catch (...) {
      swap();
      throw;
    }
    swap();
  }
  group_.all_or_none([&] {
    results_ = table_.slice(0, 0, ema != nullptr ? 2 : 1).cpu();
    for (HostRows& rows : on_host) collect(rows);
  });
  if (group_.any(aborted)) return nullptr;
  group_.all_reduce(results_);  // Of each row, all ranks but one have zeros.
  if (group_.any(!records_.front().empty())) gather_records();
  Json event = score(step);
  if (device_.has_own_memory() && group_.any(fell_back_)) {
    event["kernel_fallback"] = true;
  }
  return event;
}

void Validator::gather_records() {
  const auto rounds = static_cast<size_t>(
      divide_up(BatchPlan(row_count(), loader_->capacity()).count(), group_.size()));
  for (int64_t plane = 0; plane < results_.size(0); ++plane) {
    std::vector<std::string>& all = records_.at(static_cast<size_t>(plane));
    std::vector<std::string> own = std::exchange(all, {});
    own.resize(rounds);
    for (std::string& record : own) {
      for (std::string& found : group_.gather(std::exchange(record, {}))) {
        if (group_.is_leader() && !found.empty()) all.push_back(std::move(found));
      }
    }
  }
}

Json Validator::score(int64_t step) {
  const auto cells = results_.accessor<float, 3>();
  valid_.clear();
  for (int64_t row = 0; row < row_count(); ++row) {
    if (cells[0][row][0] != 0 && sample_in(row).piece == 0) valid_.push_back(sample_in(row).index);
  }
  if (valid_.empty()) refuse("no validation image can be decoded; run `cairn data check`");
  Json event = {{"event", "eval"}, {"step", step}, {"samples", valid_.size()}};
  const std::vector<Metric> names = task_.metric_specs();
  const at::Tensor values = at::zeros({results_.size(0), std::ssize(names)}, at::kDouble);
  group_.on_leader([&] {
    for (int64_t plane = 0; plane < results_.size(0); ++plane) {
      const std::vector<double> found = task_.metrics(outputs(plane == 1));
      if (names.empty() || found.size() != names.size()) {
        refuse("the task has ", counted(std::ssize(names), "metric spec"), " and ",
               counted(std::ssize(found), "metric"),
               ", but needs as many of each, and at least one");
      }
      std::ranges::copy(found, row_of<double>(values, plane));
    }
  });
  group_.broadcast_tensor(values);
  for (const int64_t plane : {0, 1}) {
    for (size_t i = 0; i < names.size(); ++i) {
      event[(plane == 0 ? "" : "ema_") + names[i].name] =
          plane < values.size(0) ? Json(row_of<double>(values, plane)[i]) : Json();
    }
  }
  return event;
}

EvalOutputs Validator::outputs(bool of_ema) const {
  return {.data = data_,
          .rows = results_[of_ema ? 1 : 0].slice(1, 1),
          .valid = valid_,
          .records = records_.at(of_ema ? 1 : 0),
          .first_rows = first_rows_};
}

void Validator::add_details(Json& event) const {
  for (int64_t plane = 0; plane < results_.size(0); ++plane) {
    const Json details = task_.details(outputs(plane == 1));
    for (const auto& [name, value] : details.items()) {
      event[(plane == 0 ? "" : "ema_") + name] = value;
    }
  }
}

std::optional<Image> Validator::visualize(Model& model) {
  constexpr int64_t kSamples = 8;
  constexpr int kColumns = 4;
  constexpr size_t kMaxGridBytes = size_t{64} << 20U;
  std::optional<Image> grid;
  group_.on_leader([&] {
    if (!has_pictures_) return;
    const int64_t count = std::min(kSamples, row_count());
    const auto shard = BatchPlan(count, loader_->capacity()).shard(0, 1);
    start(shard, row_count() / count);
    std::vector<Image> pictures;
    for (size_t left = shard.size(); left > 0; --left) {
      const Batch batch = loader_->next();
      std::ranges::move(
          evaluating(model, device_, config_, batch, [&] { return task_.visualize(model, batch); }),
          std::back_inserter(pictures));
    }
    has_pictures_ = !pictures.empty();
    if (!has_pictures_) return;
    const size_t room = std::max<size_t>(kMaxGridBytes / pictures.at(0).pixels.size(), 1);
    pictures.resize(std::min(pictures.size(), room));
    grid = make_image_grid(pictures, kColumns);
  });
  return grid;
}

std::set<std::string> gather_bad_images(ProcessGroup& group, const Task& task) {
  std::set<std::string> problems;
  for (const auto& own : group.gather(task.bad_images().take_new())) {
    problems.insert(own.begin(), own.end());
  }
  return problems;
}

}  // namespace cairn
