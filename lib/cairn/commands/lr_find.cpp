// Smith's range test, with fastai's defaults and its suggestion of the longest valley.
#include <cmath>

#include "cairn/commands/commands.h"
#include "cairn/core/log.h"
#include "cairn/report/page.h"
#include "cairn/setup/load_config.h"
#include "cairn/train/batch_size_finder.h"

namespace cairn {
namespace {

/// Returns the index of the step that is half-way down the longest falling run of losses, in which
/// steps may be passed over.
size_t middle_of_valley(std::span<const double> losses) {
  std::vector<size_t> lengths(losses.size(), 1);
  size_t end = 0;
  for (size_t i = 1; i < losses.size(); ++i) {
    for (size_t before = 0; before < i; ++before) {
      if (losses[i] < losses[before]) lengths[i] = std::max(lengths[i], lengths[before] + 1);
    }
    if (lengths[i] > lengths[end]) end = i;
  }
  const size_t length = lengths[end];
  return std::max(end + length / 3 + length / 6, length) - length;
}

/// Returns the config of a run that has at least that many steps, all in its first stage.
Config config_for_sweep(FileSystem& files, const LrFindRequest& request) {
  Config config = resolve_for_run(files, load_config(files, request), std::nullopt);
  config.train.epochs = request.steps;
  config.train.max_steps.reset();
  if (config.train.freeze_epochs > 0) config.train.freeze_epochs = config.total_epochs();
  config.augment.mixup_off_epoch.reset();
  config.ema.decay.reset();
  config.data.val.reset();
  return config;
}

}  // namespace

Json find_lr(FileSystem& files, const LrFindRequest& request, Gpus& gpus) {
  constexpr double kSmoothing = 0.98;
  constexpr int64_t kLastStepsLeftOut = 5;
  const bool rises = request.start > 0 && request.start < request.end;  // Not so for NaN.
  if (!rises) {
    refuse("the first learning rate must be above 0 and below the last");
  }
  const Config given = config_for_sweep(files, request);
  ProcessGroup alone{DistEnv()};
  RankContext context = set_up_single_process(given, alone.env(), gpus);
  TrainingData opened = open_training_data(files, alone, given);
  const Config& config = opened.config;
  add_caches(files, alone, config, opened.splits);
  MemoryTracker tracker(*context.device);
  Replica replica(config, alone, context, opened.splits, tracker);
  BatchSizeFinder(config, alone, context, replica, /*shard=*/nullptr)
      .choose(/*is_fresh=*/true, /*may_shrink=*/true);
  replica.state().initialise(files, alone, config, replica.task(), opened.splits);
  TrainStep& step = replica.train_step();
  step.attach_sync();
  step.start();

  std::vector<double> rates;
  std::vector<double> losses;
  std::vector<double> smooth;
  double average = 0;
  for (int64_t done = 0; done < request.steps; ++done) {
    const double share = static_cast<double>(done) / static_cast<double>(request.steps);
    rates.push_back(request.start * std::pow(request.end / request.start, share));
    losses.push_back(step.step(rates.back(), [] { return StepRequests(); }).loss);
    average = kSmoothing * average + (1 - kSmoothing) * losses.back();
    smooth.push_back(average / (1 - std::pow(kSmoothing, done + 1)));
    if (log::terminal_columns() > 0) {
      log::set_status(cat(log::draw_bar(30, done + 1, request.steps), "lr ", rates.back()));
    }
    const double lowest = std::ranges::min(smooth);
    if (!(smooth.back() <= lowest + 3 * std::abs(lowest))) break;
  }
  log::set_status("");

  const int64_t first = request.steps / 10;
  const int64_t count = std::ssize(smooth) - kLastStepsLeftOut - first;
  if (count < 2) {
    fail("the loss exploded at a rate of ", rates.back(), ", after only ",
         counted(std::ssize(rates), "step"), "; start lower with --start");
  }
  const auto usable =
      std::span(smooth).subspan(static_cast<size_t>(first), static_cast<size_t>(count));
  if (std::ranges::min(usable) > usable.front() - 0.01 * std::abs(usable.front())) {
    log::warn("the loss hardly fell at any rate, so the suggestion means little");
  }
  Json sweep = {{"suggestion", rates.at(static_cast<size_t>(first) + middle_of_valley(usable))},
                {"lr", rates},
                {"loss", losses},
                {"smooth_loss", smooth}};
  if (request.plot) {
    make_lasting_folders(files, request.plot->parent_path());
    replace_file(files, *request.plot, make_page({{"sweep", sweep}}));
  }
  return sweep;
}

}  // namespace cairn
