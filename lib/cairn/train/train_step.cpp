#include "cairn/train/train_step.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "cairn/core/random.h"
#include "cairn/device/autocast.h"
#include "cairn/dist/ordered_sync.h"
#include "cairn/dist/sum_order.h"
#include "cairn/optim/clipping.h"

namespace cairn {
namespace {

/// When backward throws, the tasks that autograd had queued stay queued, and keep the activations
/// alive. The next backward throws them out, even one over nothing.
void drop_abandoned_graph(at::Device device) {
  for (const at::Device queue : {device, at::Device(at::kCPU)}) {
    const at::Tensor nothing = at::zeros({0}, queue);
    nothing.detach().requires_grad_().clone().backward(nothing);
  }
}

}  // namespace

TrainStep::TrainStep(const Config& config, ProcessGroup& group, Device& device, Task& task,
                     const Dataset& data, TrainState& state, int64_t ranks)
    : config_(config),
      group_(group),
      device_(device),
      task_(task),
      data_(data),
      state_(state),
      samples_(config, data),
      plan_(config.train.global_batch, config.train.global_batch),
      totals_(std::ssize(task.loss_terms()), state.journal.record_size(), ranks, device_.where()) {
  // One rank adds its micro-batches in their order anyway.
  if (config.train.is_any_layout() && ranks > 1) {
    sync_ = std::make_unique<OrderedSync>(state.gradients, totals_.flat(), group, ranks);
  }
}

void TrainStep::attach_sync() {
  if (sync_) return;
  sync_ = attach_bucketed_sync(
      state_.gradients, [this](const at::Tensor& flat) { return group_.all_reduce_async(flat); },
      totals_.flat());
}

void TrainStep::allocate_loader(int64_t micro_batch) {
  plan_ = BatchPlan(config_.train.global_batch, micro_batch);
  shard_ = plan_.shard(group_.rank(), group_.size());
  loader_ =
      std::make_unique<Loader>(task_.source(data_, Split::kTraining), device_,
                               loader_options(config_, plan_.largest(), group_.env().core_share()));
}

void TrainStep::enter_largest_stage() {
  state_.model.set_frozen(config_.train.freeze_epochs >= config_.total_epochs());
  state_.journal.begin_step();
}

void TrainStep::dry_run(const Batch& batch) {
  enter_largest_stage();
  run_passes(batch, plan_.at(0), /*loss_scale=*/1, [] {});
}

void TrainStep::check_model() {
  constexpr int64_t kSamples = 2;
  Batch batch = task_.source(data_, Split::kTraining)->for_dry_run(device_, kSamples);
  for (at::Tensor& part : batch) part = part.to(device_.where());
  if (!state_.model.flaw().empty()) refuse(state_.model.flaw());
  const AutocastScope autocast(device_.where().type(), config_.train.precision);
  state_.model.set_frozen(true);  // Only the head then keeps its activations.
  state_.model.set_training(false);
  state_.journal.begin_step();
  run_and_undo(kSamples, "checking the model", [&] { task_.check_model(state_.model, batch); });
  state_.model.set_frozen(false);
}

void TrainStep::prepare_graph(int64_t size) {
  enter_largest_stage();
  record_graph(size);
}

void TrainStep::drop_graphs() {
  if (graphs_.empty() || !device_.has_own_memory()) return;
  graphs_.clear();
  device_.release_cache();
}

std::string TrainStep::sum_order() {
  // Two numbers have the same sum either way round.
  if (group_.size() < 3 || config_.train.is_any_layout() || !config_.train.deterministic) return "";
  std::vector<at::Tensor> messages{totals_.flat()};
  for (const auto& bucket : state_.gradients.buckets()) messages.push_back(bucket.flat);
  return fingerprint_sum_order(group_, messages);
}

void TrainStep::start() {
  const int64_t first = state_.progress.batches_done();
  const int64_t per_epoch = state_.progress.steps_per_epoch();
  const int64_t per_step = std::ssize(shard_);
  loader_->start(state_.progress.steps_left() * per_step, [=, this](int64_t number) {
    const int64_t batch = first + number / per_step;
    const MicroBatch& micro = shard_[static_cast<size_t>(number % per_step)];
    const int64_t position = batch % per_epoch * plan_.global_batch() + micro.first;
    return samples_.take(batch / per_epoch, position, micro.size);
  });
}

StepOutcome TrainStep::step(double lr, const std::function<StepRequests()>& requests) {
  const double loss_scale = state_.scaler ? state_.scaler->scale() : 1;

  state_.journal.begin_step();
  std::exception_ptr failure;
  try {
    enter_stage();
  } catch (...) {
    failure = std::current_exception();  // The other ranks hear of it in the vote.
  }
  times_.time(Stage::kUpdate, [this] { sync_->begin_step(rounds()); });
  totals_.flat().zero_();

  Votes votes;
  try {
    votes = accumulate_and_reduce(loss_scale, requests, failure);
  } catch (...) {
    if (failure) std::rethrow_exception(failure);  // It came first, and may be the cause.
    throw;
  }
  if (votes.failed > 0) {
    group_.all_or_none([&failure] {
      if (failure) std::rethrow_exception(failure);
    });
  }
  StepOutcome outcome;
  // On a GPU this is where the host catches up, so it holds the passes' time too.
  times_.time(device_.is_asynchronous() ? Stage::kAllReduce : Stage::kUpdate,
              [&] { outcome = read_outcome(votes, loss_scale); });
  state_.is_consistent = false;  // Until the trainer has called the callbacks.
  if (!outcome.skipped) times_.time(Stage::kUpdate, [&] { commit(outcome, lr); });
  if (!outcome.skipped && state_.exchange) {
    times_.time(Stage::kAllReduce, [this] { state_.exchange->share(); });
  }
  times_.end_step();
  if (state_.scaler) state_.scaler->update(!outcome.skipped);
  state_.progress.advance(/*non_finite=*/outcome.skipped && loss_scale <= 1);
  return outcome;
}

void TrainStep::enter_stage() {
  task_.begin_epoch(state_.progress.epochs_done());
  const bool frozen = state_.progress.epochs_done() < config_.train.freeze_epochs;
  if (frozen != state_.model.is_frozen()) graphs_.clear();
  state_.model.set_frozen(frozen);
  for (const MicroBatch& micro : shard_) record_graph(micro.size);
}

void TrainStep::record_graph(int64_t size) {
  if (!config_.train.cuda_graphs || graphs_.has(size)) return;
  run_and_undo(size, "recording a graph", [&] {
    graphs_.record(device_, *task_.source(data_, Split::kTraining), size, task_.draw(0).size(),
                   totals_.loss_numbers().numel(),
                   [this](const Batch& batch, const at::Tensor& draws, const at::Tensor& factor) {
                     const Loss loss = forward(batch, {.recorded = draws});
                     value_per_sample(loss, batch.front().size(0)).mul(factor).backward();
                     return totals_.numbers_of(loss, batch.front().size(0));
                   });
    if (!graphs_.has_update() && state_.updater->prepare_recording()) {
      graphs_.record_update(device_, [this] { apply_update(); });
    }
  });
}

Loss TrainStep::forward(const Batch& batch, const Draws& draws) {
  state_.model.set_training(true);
  const AutocastScope autocast(device_.where().type(), config_.train.precision);
  return task_.loss(state_.model, batch, draws);
}

TrainStep::Votes TrainStep::accumulate_and_reduce(double loss_scale,
                                                  const std::function<StepRequests()>& requests,
                                                  std::exception_ptr& failure) {
  const auto unless_failed = [&failure](const auto& work) {
    try {
      if (!failure) work();
    } catch (...) {
      failure = std::current_exception();
    }
  };
  Votes votes;
  for (int64_t round = 0; round < rounds(); ++round) {
    if (round > 0) times_.time(Stage::kAllReduce, [this] { sync_->next_round(); });
    if (round >= std::ssize(shard_)) continue;
    unless_failed([&] {
      give_up_if_overdue();
      Batch batch;
      times_.time(Stage::kData, [&] { batch = loader_->next(); });
      run_passes(batch, shard_[static_cast<size_t>(round)], loss_scale,
                 [&] { sync_->before_backward(/*is_last=*/round + 1 == std::ssize(shard_)); });
      if (device_.has_fallen_back(batch.front().size(0))) {
        TORCH_CHECK_WITH(OutOfMemoryError, !config_.train.is_any_layout(),
                         "a convolution had no room for its workspace, and another kernel would "
                         "change the bits");
        votes.fell_back = 1;
      }
      times_.time(Stage::kData, [this] { loader_->upload_ahead(); });
    });
  }
  unless_failed([&] {
    const StepRequests own = requests();
    votes.stop = own.stop ? 1 : 0;
    votes.save = own.save ? 1 : 0;
  });
  votes.failed = failure ? 1 : 0;
  times_.time(Stage::kAllReduce, [&] {
    sync_->finish_step(failure != nullptr);
    // A GPU is still at work on the passes meanwhile.
    group_.all_reduce(at::from_blob(&votes, {sizeof votes / sizeof(int64_t)}, at::kLong));
  });
  return votes;
}

void TrainStep::run_passes(const Batch& batch, const MicroBatch& micro, double loss_scale,
                           const std::function<void()>& before_backward) {
  kick_watchdog();
  const auto key_for = [&](Purpose purpose) {
    return random_key(config_.seed, purpose, state_.progress.step() + 1, micro.index);
  };
  device_.seed_random(key_for(Purpose::kDropout));
  const char* pass = "forward";
  run_and_undo(batch.front().size(0), pass, [&] {
    const double share =
        static_cast<double>(micro.size) / static_cast<double>(plan_.global_batch());
    const int64_t samples = batch.front().size(0);
    const bool replays = graphs_.has(samples);
    Loss loss;
    times_.time(Stage::kForward, [&] {
      const uint64_t key = key_for(Purpose::kMixing);
      if (!replays) loss = forward(batch, {.key = key});
      totals_.add(replays ? graphs_.replay(batch, task_.draw(key), share * loss_scale)
                          : totals_.numbers_of(loss, samples),
                  share);
    });
    state_.journal.note(micro.index, plan_.count(), totals_.buffer_record());

    pass = "backward";
    if (!replays) {
      before_backward();
      times_.time(Stage::kBackward,
                  [&] { value_per_sample(loss, samples).mul(share * loss_scale).backward(); });
    }
  });
}

void TrainStep::run_and_undo(int64_t size, const char* const& what,
                             const std::function<void()>& passes) {
  try {
    device_.run_pass(size, passes);
  } catch (const c10::OutOfMemoryError& error) {
    state_.journal.undo();
    drop_abandoned_graph(device_.where());
    // Where the system ran short, the libraries need this room before the ranks can even agree.
    if (!device_.has_own_memory()) device_.release_cache();
    TORCH_CHECK_WITH(OutOfMemoryError, false, "in ", what, ", ", error.what_without_backtrace());
  } catch (...) {
    state_.journal.undo();
    throw;
  }
  state_.journal.undo();
}

StepOutcome TrainStep::read_outcome(const Votes& votes, double loss_scale) {
  const WaitingForPeers waiting;  // With NCCL, this is where the host waits for the sums.
  const at::Tensor checksums = state_.exchange ? state_.exchange->checksums() : at::Tensor();
  const at::Tensor read =
      at::cat({totals_.loss_numbers(), state_.updater->gradient_norm().view({1}),
               totals_.buffer_record().sum().view({1})})
          .cpu();
  group_.confirm_sums();
  if (checksums.defined()) state_.require_equal_weights(group_, checksums);
  const std::span values(read.const_data_ptr<float>(), static_cast<size_t>(read.numel()));
  const size_t norm = values.size() - 2;
  // A batch that weighs nothing has a loss and gradients of 0, which rounding must not blow up.
  constexpr double kLeastWeight = 1e-5;
  const double weight = 1.0 + values[StepTotals::kExtraWeight];
  StepOutcome outcome;
  outcome.mean_weight = weight > kLeastWeight ? weight : 1;
  outcome.loss = values[StepTotals::kLoss] / outcome.mean_weight;
  for (size_t term = StepTotals::kFirstTerm; term < norm; ++term) {
    outcome.terms.push_back(values[term] / outcome.mean_weight);
  }
  outcome.grad_norm = values[norm] / (loss_scale * outcome.mean_weight);
  outcome.loss_scale = loss_scale;
  outcome.skipped = !std::isfinite(outcome.loss) || !std::isfinite(weight) ||
                    !std::isfinite(values[norm]) || !std::isfinite(values.back());
  outcome.fell_back = votes.fell_back > 0 && !std::exchange(has_reported_fallback_, true);
  outcome.requested = {.stop = votes.stop > 0, .save = votes.save > 0};
  return outcome;
}

void TrainStep::commit(const StepOutcome& outcome, double lr) {
  state_.updater->prepare(lr, clip_gradients(state_.model.table(), config_.train, outcome.grad_norm,
                                             outcome.loss_scale * outcome.mean_weight));
  if (!graphs_.replay_update()) apply_update();
  state_.updater->finish();
}

void TrainStep::apply_update() {
  state_.journal.commit(totals_.buffer_record());
  state_.updater->apply();
}

}  // namespace cairn
