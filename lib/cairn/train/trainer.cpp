#include "cairn/train/trainer.h"

#include <algorithm>
#include <cmath>

#include "cairn/config/python_name.h"
#include "cairn/core/log.h"
#include "cairn/launch/failure_report.h"
#include "cairn/launch/stop_signal.h"
#include "cairn/report/console.h"
#include "cairn/setup/resume_check.h"

namespace cairn {
namespace {

bool is_out_of_time(const Config& config) {
  return config.train.time_limit_minutes &&
         minutes_since_launch() >= *config.train.time_limit_minutes;
}

bool wants_to_stop(const Config& config) {
  if (is_out_of_time(config)) request_stop();
  return stop_requested();
}

}  // namespace

Trainer::Trainer(const Inputs& inputs)
    : group_(inputs.group),
      request_(inputs.request),
      config_(inputs.config),
      layout_(inputs.context.layout),
      tracker_(inputs.tracker) {
  allocate(inputs);
  restore(inputs);
  open_output(inputs);
  train_step().attach_sync();
  schedule_ = std::make_unique<Schedule>(schedule_options(config_), progress().steps_per_epoch());
  speed_ = std::make_unique<SpeedReport>(group_, events(), *reporter_, train_step().times(),
                                         request_.profile);
  announce_plan();
  if (inputs.setup.checkpoint) compare_rates(*inputs.setup.checkpoint);
}

// What is allocated does not depend on whether there is a checkpoint.
void Trainer::allocate(const Inputs& inputs) {
  const std::optional<Checkpoint>& checkpoint = inputs.setup.checkpoint;
  group_.all_or_none([&] {
    replica_ = std::make_unique<Replica>(config_, group_, inputs.context, inputs.data, tracker_);
    best_metric_.emplace(config_, replica_->task());
  });
  if (!group_.any(!replica_->has_room_for_whole_state())) {
    group_.all_or_none([this] { replica_->make_whole(); });
  }
  if (state().is_sharded()) announce_sharding();
  if (!checkpoint) group_.all_or_none([this] { train_step().check_model(); });
  batch_size_finder_ = std::make_unique<BatchSizeFinder>(config_, group_, inputs.context, *replica_,
                                                         [this] { shard_state(); });
  batch_size_finder_->choose(/*is_fresh=*/!checkpoint,
                             /*may_shrink=*/!checkpoint || request_.allow_changes);
  allocate_snapshots();
  int64_t trained = 0;
  for (const Parameter& row : state().model.table()) {
    trained += row.is_trained() ? row.tensor.numel() : 0;
  }
  const int64_t all = state().model.parameter_count();
  log::info("build: ", Path(config_.model.script.value_or(config_.model.name)).filename(), " with ",
            all, " parameters, ", trained == all ? "" : cat("of which ", trained, " are trained, "),
            config_.optimizer.name, " at a rate of ", config_.optimizer.lr.value(), ", ",
            config_.train.precision, state().ema ? ", EMA" : "");
  log::info(
      "task: ", config_.task, ", with ",
      state().model.has(Function::kLoss) ? "the model's own loss" : replica_->task().loss_name());
  if (config_.train.freeze_epochs > 0 || config_.optimizer.backbone_lr_scale != 1) {
    log::info("head: ", state().model.head(), "; the rest is the backbone, and model.head can ",
              "name another module");
  }

  if (const std::string order = train_step().sum_order(); !order.empty()) {
    layout_.sum_order = order;
    if (checkpoint) check_sum_order(*checkpoint, layout_);
  }
}

void Trainer::allocate_snapshots() {
  bool has_room = false;
  group_.all_or_none([&] { has_room = replica_->host_has_room_for_snapshots(); });
  group_.all_or_none([&] { replica_->allocate_snapshot(has_room); });
}

void Trainer::announce_sharding() const {
  log::info("memory: ", config_.memory.shard_state.has_value() ? "" : "it is short, so ",
            "each rank keeps only its share of the optimizer's state",
            state().ema ? " and the EMA" : "",
            ", which changes no bit; a rank that dies takes the run back to its last checkpoint, "
            "so saves come at least every ",
            format_duration(Checkpointer::kShardedSaveSeconds), " where the storage keeps up");
}

void Trainer::shard_state() {
  const bool had_snapshot = group_.any(replica_->snapshot().has_value());
  group_.all_or_none([this] {
    if (checkpointer_) checkpointer_->collect();
    replica_->shard();
  });
  if (had_snapshot) allocate_snapshots();
  announce_sharding();
}

void Trainer::restore(const Inputs& inputs) {
  tracker_.enter(Phase::kRestore);
  const std::optional<Checkpoint>& checkpoint = inputs.setup.checkpoint;
  if (!checkpoint) {
    state().initialise(inputs.files, group_, config_, replica_->task(), inputs.data);
    return;
  }
  state().restore(inputs.files, group_, *checkpoint);
  // Scores on other images, or of another kind, do not compare.
  const auto& best = progress().best();
  if (checkpoint->manifest.run.data.val != inputs.data.identity.val ||
      (best && !best_metric_.value().counts(best->metric))) {
    progress().reset_best();
  }
}

void Trainer::open_output(const Inputs& inputs) {
  output_ = std::make_unique<RunOutput>(inputs.files, group_, config_, inputs.setup, progress());
  reporter_ = std::make_unique<Reporter>(group_, *output_, progress());
  reporter_->write_memory(tracker_);
  checkpointer_ = std::make_unique<Checkpointer>(
      config_.checkpoint, group_, *output_,
      Checkpointer::Source{
          .state = state().parts(),
          .progress = progress(),
          .snapshot = replica_->snapshot(),
          .describe = [this, &data = inputs.data] { return describe_run(config_, data, layout_); },
          .ranks_are_alike = inputs.context.ranks_are_alike,
          .is_sharded = [this] { return state().is_sharded(); }});
}

void Trainer::announce_plan() const {
  const BatchPlan& plan = train_step().plan();
  const std::string micro_batches = counted(plan.count(), "micro-batch", "micro-batches");
  log::info("sync: a batch of ", plan.global_batch(), " in ", micro_batches, " of up to ",
            plan.largest(), ", gradients in ",
            counted(std::ssize(state().gradients.buckets()), "bucket"), "; the run can use ",
            plan.count() > 1 ? "up to " : "", counted(plan.count(), "rank"));
  if (plan.count() < group_.size()) {
    const int64_t share = divide_up(plan.global_batch(), group_.size());
    log::warn("with ", micro_batches, " for ", group_.size(), " ranks, ",
              counted(group_.size() - plan.count(), "rank"), " will be idle; ",
              share < plan.largest()
                  ? cat("to put them to work, pass --set train.micro_batch=", share)
                  : "to put them to work, raise train.global_batch",
              is_under_way() ? " and --allow-changes, which makes it another run" : "");
  }
  log::info("schedule: ", config_.schedule.name, ", ", counted(config_.total_epochs(), "epoch"),
            " of ", counted(progress().steps_per_epoch(), "step"), ", ", progress().steps_left(),
            " to go, with ",
            counted(loader_options(config_, 1, group_.env().core_share()).workers,
                    PythonName::parse(config_.data.train) ? "worker" : "loader thread"));
}

void Trainer::compare_rates(const Checkpoint& checkpoint) const {
  const Config saved = checkpoint.config();
  const int64_t samples = checkpoint.manifest.run.data.train.value().samples;
  Progress former(samples, saved.train.global_batch, saved.total_epochs(), saved.train.max_steps);
  former.restore(checkpoint.manifest.progress());
  // A run that has finished has no next step, so its last one stands for that.
  const double before = Schedule(schedule_options(saved), former.steps_per_epoch())
                            .lr(former.batches_done() - (former.steps_left() == 0 ? 1 : 0));
  const double now = schedule_->lr(progress().batches_done());
  if (progress().steps_left() > 0 && std::abs(now - before) > 0.01 * before) {
    log::warn("with these changes the learning rate goes from ", before, " to ", now, " at step ",
              progress().step() + 1);
  }
}

ExitCode Trainer::run() {
  catch_stop_signals();
  announce_training();
  try {
    const ExitCode code = train_to_end();
    const bool has_more = progress().steps_left() > 0 && !early_stop();
    events().end(has_more || code != ExitCode::kDone ? "stopped" : "finished");
    return code;
  } catch (...) {
    const Failure failure = describe_failure(std::current_exception());
    const bool is_saved = checkpointer_->rescue(std::current_exception(), state().is_consistent);
    // A stop has all that it asks for, whatever has become of the other ranks.
    if (is_saved && stop_requested() && failure.caused_by_peer &&
        failure.code != ExitCode::kBadInput) {
      log::warn_for_node(failure.message);
      announce_end(/*interrupted=*/true);
      events().end("stopped");
      return ExitCode::kInterrupted;
    }
    events().end("failed", failure.message);
    // That code would say that the last step is saved.
    if (failure.code == ExitCode::kInterrupted) fail(failure.message);
    throw;
  }
}

ExitCode Trainer::train_to_end() {
  group_.expect_progress();
  train_step().start();
  const int64_t last_step = progress().last_step();
  const int64_t end = std::min(last_step, request_.stop_at_step.value_or(last_step));
  const auto is_done = [&] { return progress().step() >= end || early_stop(); };
  try {
    train_until(is_done);
  } catch (const Error& error) {
    if (error.code() != ExitCode::kInterrupted) throw;
    // All ranks have given up a step or a validation, for which the stop had no time.
    if (checkpointer_->has_unsaved_steps()) checkpointer_->save();
  }
  speed_->finish(progress().step());
  checkpointer_->finish();
  const bool interrupted = !is_done() || progress().validation_pending();
  announce_end(interrupted);
  return interrupted ? ExitCode::kInterrupted : ExitCode::kDone;
}

void Trainer::train_until(const std::function<bool()>& is_done) {
  if (progress().validation_pending()) {
    validate();
    if (!progress().validation_pending()) {
      checkpointer_->amend({{.name = CallbackList::kPartName, .state = &state().callbacks},
                            {.name = Manifest::kProgress, .state = &progress()}});
    }
  }
  bool stopping = progress().validation_pending();
  bool is_due = false;
  while (!is_done() && !stopping) {
    speed_->before_step();
    const Stopwatch step_time;
    const double lr = schedule_->lr(progress().batches_done());
    state().optimizer->set_warmup_left(schedule_->warmup_left(progress().batches_done()));
    const StepOutcome outcome = step_until_it_fits(lr);
    end_step(outcome, lr, step_time.seconds());

    // Validation comes before the save, whose progress then has the score.
    const bool is_best = progress().validation_pending() && !outcome.requested.stop && validate();
    stopping = outcome.requested.stop || progress().validation_pending();
    const int64_t every = config_.checkpoint.every_steps;
    is_due = is_due || outcome.requested.save || (every > 0 && progress().step() % every == 0);
    // Routine saves wait for a finite step, so that a dying run does not displace its good
    // checkpoints.
    const bool is_finite = std::isfinite(outcome.loss) && progress().non_finite_in_a_row() == 0;
    const bool saves = is_best || (is_due && is_finite) || stopping || is_done();
    if (saves) {
      tracker_.enter(Phase::kSave);
      checkpointer_->save();
      is_due = false;
    }
    if (saves || progress().at_epoch_end()) {
      reporter_->write_memory(tracker_);
      reporter_->write_bad_images(gather_bad_images(group_, replica_->task()));
    }
  }
}

StepOutcome Trainer::step_until_it_fits(double lr) {
  while (true) {
    try {
      return train_step().step(lr, [this] { return own_requests(); });
    } catch (const SharedOutOfMemory& oom) {
      if (!release_snapshot(oom)) {
        const int64_t before = train_step().plan().largest();
        batch_size_finder_->make_room(oom, !is_under_way() || request_.allow_changes);
        if (train_step().plan().largest() != before) {
          events().write({{"event", "micro_batch"},
                          {"step", progress().step() + 1},
                          {"rank", oom.rank()},
                          {"from", before},
                          {"to", train_step().plan().largest()}});
        }
      }
      train_step().start();
    }
  }
}

bool Trainer::release_snapshot(const SharedOutOfMemory& oom) {
  const bool helps = oom.is_here() && replica_->snapshot_is_on_device();
  if (!group_.any(helps)) return false;
  group_.all_or_none([&] {
    if (!helps) return;
    checkpointer_->collect();
    replica_->free_snapshot();
  });
  return true;
}

StepRequests Trainer::own_requests() {
  checkpointer_->poll();  // Here, a save's error fails the step on all ranks.
  return {.stop = wants_to_stop(config_), .save = checkpointer_->wants_save()};
}

void Trainer::end_step(const StepOutcome& outcome, double lr, double seconds) {
  Json event = {{"event", "step"},
                {"step", progress().step()},
                {"epoch", progress().epoch()},
                {"loss", outcome.loss},
                {"lr", lr},
                {"grad_norm", outcome.grad_norm},
                {"skipped", outcome.skipped},
                {"samples_per_s", static_cast<double>(config_.train.global_batch) / seconds}};
  for (size_t term = 0; const std::string& name : replica_->task().loss_terms()) {
    event.emplace(name, Json(outcome.terms[term++]));
  }
  if (state().scaler) event["loss_scale"] = outcome.loss_scale;
  Json untimed = event;
  untimed.erase("samples_per_s");  // It differs between ranks and between runs.
  state().callbacks.on_step_end(progress(), state().model, untimed);
  const bool diverges = !outcome.skipped && state().loss_trend.note(outcome.loss);
  const bool is_due = progress().at_epoch_end() || progress().steps_left() == 0;
  progress().set_validation_pending(is_due && replica_->validator());
  state().is_consistent = true;

  events().write(event);
  if (diverges) {
    log::warn(
        "the run is diverging: the loss of step ", progress().step(), " is ", outcome.loss,
        ", and its average was once ", state().loss_trend.lowest(),
        "; the last checkpoints from before stay, so you can roll back with a lower optimizer.lr");
  }
  speed_->after_step(progress().step(), progress().at_epoch_end());
  if (outcome.fell_back) report_kernel_fallback();
  if (outcome.skipped) report_skipped_step(outcome);
}

void Trainer::report_skipped_step(const StepOutcome& outcome) const {
  const int64_t in_a_row = progress().non_finite_in_a_row();
  if (in_a_row == 0) {
    log::info("step ", progress().step(), " skipped: overflow at a loss scale of ",
              outcome.loss_scale);
  } else if (in_a_row < config_.train.max_skipped_steps) {
    log::warn("step ", progress().step(), " skipped: the loss or a gradient is not finite");
  } else {
    // The first rank to fail ends the others, so all wait for the leader's log and its last save.
    checkpointer_->finish();
    fail("the loss or a gradient was not finite in ", counted(in_a_row, "step"),
         " in a row, up to step ", progress().step(),
         "; lower optimizer.lr or set train.clip_grad");
  }
}

// It warns once in each start. Later checkpoints record the fallback, so a resume reports it too.
void Trainer::report_kernel_fallback() {
  if (!note_kernel_fallback(layout_)) return;
  const int64_t step = progress().step();
  events().write({{"event", "kernel_fallback"}, {"step", step}});
  log::warn("at step ", step, ", cuDNN had no room for a workspace and took a kernel that rounds ",
            "differently, so the run is not bit for bit one with more free memory; to avoid that, ",
            "free some memory, raise memory.limit or lower train.micro_batch");
}

bool Trainer::validate() {
  std::optional<Validator>& validator = replica_->validator();
  Json event = validator ? evaluate_until_it_fits(*validator) : Json();
  progress().set_validation_pending(validator && event.is_null());
  if (event.is_null()) return false;
  state().is_consistent = false;
  if (event.contains("kernel_fallback")) report_kernel_fallback();
  event["epoch"] = progress().epoch();
  // For many classes, only the files of details have each one's scores.
  constexpr size_t kMaxLoggedClasses = 50;
  const bool shows_ema = best_metric_.value().prefers_ema(event);
  if (validator.value().outputs(shows_ema).data.classes().size() <= kMaxLoggedClasses) {
    validator.value().add_details(event);
  }
  events().write(event);

  const bool is_best = best_metric_.value().update(progress(), event);
  std::vector<std::string> notes;
  if (group_.is_leader()) {
    const EvalOutputs outputs = validator.value().outputs(shows_ema);
    Json details = replica_->task().details(outputs);
    if (std::string weakest = describe_weakest(details); !weakest.empty()) {
      notes.push_back(std::move(weakest));
    }
    details["scatter"] = replica_->task().scatter_plots(outputs);
    details["weights"] = shows_ema ? "EMA" : "live";
    reporter_->write_details(std::move(details), MistakeGallery(replica_->task(), outputs),
                             is_best);
  }
  if (schedule_->is_warming_up(progress().batches_done() - 1)) {
    notes.emplace_back("warmup is still running");
  }
  const std::optional<Ema>& ema = state().ema;
  if (ema && ema->is_mostly_early()) notes.emplace_back("the EMA is still mostly early weights");
  const std::string deciding = config_.train.best_metric.value_or("");
  const std::string others = describe_other_scores(event, deciding, /*of_ema=*/false);
  log::info("epoch ", progress().epoch(), " validation: ", describe_deciding_score(event, deciding),
            is_best ? "; best so far" : "", others.empty() ? "" : "\n", others,
            notes.empty() ? "" : "\n", join(notes, "; "));
  state().callbacks.on_validation_end(progress(), event);
  state().is_consistent = true;
  return is_best;
}

Json Trainer::evaluate_until_it_fits(Validator& validator) {
  std::optional<Ema>& ema = state().ema;
  train_step().drop_graphs();
  tracker_.enter(Phase::kValidate);
  const Stopwatch watch;
  while (true) {
    try {
      Json event = validator.run(
          progress().step(), state().model, ema ? &*ema : nullptr,
          [this] { return wants_to_stop(config_); }, [this] { state().swap_ema(group_); });
      if (event.is_null()) return event;
      reporter_->write_picture(validator.visualize(state().model));
      events().write(
          {{"event", "eval_time"}, {"step", progress().step()}, {"seconds", watch.seconds()}});
      return event;
    } catch (const SharedOutOfMemory& oom) {
      if (release_snapshot(oom)) continue;
      if (!batch_size_finder_->make_room_by_sharding()) throw;
      train_step().start();
    }
  }
}

std::optional<std::string> Trainer::early_stop() const {
  if (progress().validation_pending()) return std::nullopt;
  return state().callbacks.should_stop(progress());
}

void Trainer::announce_end(bool interrupted) const {
  const bool has_steps_left = progress().steps_left() > 0;
  const std::optional<std::string> reason = early_stop();
  if ((has_steps_left && !reason) || interrupted) {
    log::info("stopped at step ", progress().step(), " of ", progress().last_step(),
              interrupted && is_out_of_time(config_) ? " by train.time_limit_minutes" : "",
              progress().validation_pending() ? ", with its validation still to do" : "",
              "; continue with --resume");
    return;
  }
  const auto& best = progress().best();
  log::info("finished at step ", progress().step(),
            has_steps_left && reason ? ", early, by " + *reason : "",
            best
                ? cat("; best ", describe_score(best->metric, best->value), " at step ", best->step)
                : "");
}

}  // namespace cairn
