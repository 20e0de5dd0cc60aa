#include "cairn/train/loop.h"

#include <algorithm>

#include "cairn/core/log.h"
#include "cairn/core/stopwatch.h"
#include "cairn/launch/stop_signal.h"
#include "cairn/report/console.h"

namespace cairn {
namespace {

/// Repeats the step with smaller micro-batches for as long as it runs out of memory and they can
/// shrink.
StepOutcome step_until_it_fits(const Run& run, double lr, const std::function<Wishes()>& wishes) {
  while (true) {
    try {
      return run.stepper.step(lr, wishes);
    } catch (const SharedOutOfMemory& shortage) {
      const int64_t before = run.stepper.plan().largest();
      run.sizer.shrink(shortage);
      run.stepper.start();
      run.recorder.write({{"event", "micro_batch"},
                          {"step", run.trainee.progress.step() + 1},
                          {"rank", shortage.rank()},
                          {"from", before},
                          {"to", run.stepper.plan().largest()}});
    }
  }
}

Json step_event(const Run& run, const StepOutcome& outcome, double lr, double seconds) {
  Json event = {{"event", "step"},
                {"step", run.trainee.progress.step()},
                {"epoch", run.trainee.progress.epoch()},
                {"loss", outcome.loss},
                {"lr", lr},
                {"grad_norm", outcome.grad_norm},
                {"skipped", outcome.skipped},
                {"samples_per_s", static_cast<double>(run.config.train.global_batch) / seconds}};
  if (run.trainee.scaler) event["loss_scale"] = outcome.loss_scale;
  return event;
}

void note_skipped_step(const Run& run, const StepOutcome& outcome) {
  const Progress& progress = run.trainee.progress;
  if (progress.hopeless_in_a_row() == 0) {
    log::info("step ", progress.step(), " skipped: overflow at a loss scale of ",
              outcome.loss_scale);
  } else if (progress.hopeless_in_a_row() < run.config.train.max_skipped_steps) {
    log::warn("step ", progress.step(), " skipped: the loss or a gradient is not finite");
  } else {
    fail("the loss or a gradient was not finite in ", counted(progress.hopeless_in_a_row(), "step"),
         " in a row, up to step ", progress.step(), "; lower optimizer.lr or set train.clip_grad");
  }
}

/// Returns whether the score is the best so far.
bool validate_epoch(const Run& run, Validator& validator) {
  Progress& progress = run.trainee.progress;
  std::optional<Ema>& ema = run.trainee.ema;
  run.ledger.enter(Phase::kValidate);
  Json event = validator.run(progress.step(), run.trainee.model, ema ? &*ema : nullptr);
  event["epoch"] = progress.epoch();
  run.recorder.write(event);

  const std::string metric = run.task.metric_names().back();
  bool is_best = false;
  for (const std::string& name : {metric, "ema_" + metric}) {
    if (!event[name].is_null() && progress.offer_score(name, event[name].get<double>())) {
      is_best = true;
    }
  }
  std::string notes = is_best ? "; best so far" : "";
  if (run.schedule.is_warming_up(progress.batches_done() - 1)) notes += "; warmup is still running";
  if (ema && ema->is_mostly_early()) notes += "; the EMA is still mostly early weights";
  log::info("epoch ", progress.epoch(), " validation: ", describe_scores(event), notes);
  return is_best;
}

void announce_end(const Progress& progress) {
  if (progress.steps_left() > 0) {
    log::info("stopped at step ", progress.step(), " of ", progress.last_step(),
              "; continue with --resume");
    return;
  }
  const auto& best = progress.best();
  log::info("finished at step ", progress.step(),
            best ? cat("; best ", best->metric, " ", fixed(best->value, 2), " at step ", best->step)
                 : "");
}

}  // namespace

ExitCode run_loop(const Run& run, std::optional<int64_t> stop_at_step) {
  const CheckpointConfig& saving = run.config.checkpoint;
  const Progress& progress = run.trainee.progress;
  const int64_t end = std::min(progress.last_step(), stop_at_step.value_or(progress.last_step()));
  Console console({.epochs = run.config.train.epochs,
                   .last_step = progress.last_step(),
                   .steps_per_line = run.config.log.every_steps});
  Stopwatch since_save;
  const auto wishes = [&]() -> Wishes {
    return {.stop = stop_requested(),
            .save = saving.every_minutes > 0 && since_save.seconds() >= 60 * saving.every_minutes};
  };

  bool interrupted = false;
  while (progress.step() < end && !interrupted) {
    const Stopwatch step_time;
    const double lr = run.schedule.lr(progress.batches_done());
    const StepOutcome outcome = step_until_it_fits(run, lr, wishes);
    const Json event = step_event(run, outcome, lr, step_time.seconds());
    run.recorder.write(event);
    console.show_step(event);
    if (outcome.skipped) note_skipped_step(run, outcome);

    // Validation comes before the save, so a checkpoint leaves nothing of its step to do.
    const bool is_best =
        progress.at_epoch_end() && run.validator && validate_epoch(run, *run.validator);
    const bool is_due = saving.every_steps > 0 && progress.step() % saving.every_steps == 0;
    interrupted = outcome.agreed.stop;
    const bool saves =
        is_best || is_due || outcome.agreed.save || interrupted || progress.step() == end;
    if (saves) {
      run.ledger.enter(Phase::kSave);
      run.recorder.save();
      since_save.restart();
    }
    if (saves || progress.at_epoch_end()) run.recorder.write_memory(run.ledger);
  }
  announce_end(progress);
  return progress.step() < end ? ExitCode::kInterrupted : ExitCode::kDone;
}

}  // namespace cairn
