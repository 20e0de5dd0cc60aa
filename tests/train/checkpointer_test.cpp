#include "cairn/train/output/checkpointer.h"

#include <ATen/ATen.h>

#include "cairn/checkpoint/restore.h"
#include "cairn/formats/safetensors.h"
#include "cairn/report/metrics_log.h"
#include "support/testing.h"
#include "support/thread_ranks.h"

namespace cairn {
namespace {

/// One rank of a run whose only weight grows by the number of ranks in each step.
class ToyRank final : public Stateful {
 public:
  /// With a step, it goes back to that checkpoint.
  ToyRank(ProcessGroup& group, const Path& run, std::optional<int64_t> from = {},
          bool ranks_are_alike = true)
      : group_(group) {
    FileSystem& files = local_file_system();
    const StateList state{{.name = "model", .state = this},
                          {.name = Manifest::kProgress, .state = &progress_}};
    setup_.config.output = run;
    setup_.config.log.tensorboard = false;
    setup_.config.log.every_steps = 1000;
    setup_.config.checkpoint.keep = 2;
    group.on_leader([&] {
      setup_.folder = std::make_unique<RunFolder>(files, run);
      setup_.folder->lock();
    });
    if (from) {
      setup_.kind = StartKind::kRollback;
      setup_.checkpoint = open_checkpoint(files, RunFolder(files, run).checkpoint_path(*from));
      for (const StatePart& part : state) restore_part(files, group, *setup_.checkpoint, part);
    }
    output_ = std::make_unique<RunOutput>(files, group, setup_.config, setup_, progress_);
    checkpointer_ =
        std::make_unique<Checkpointer>(setup_.config.checkpoint, group, *output_,
                                       Checkpointer::Source{.state = state,
                                                            .progress = progress_,
                                                            .snapshot = snapshot_,
                                                            .describe = [] { return RunRecord(); },
                                                            .ranks_are_alike = ranks_are_alike});
  }

  NamedTensors tensors() const override { return {{.name = "w", .tensor = weight_}}; }
  const at::Tensor& weight() const { return weight_; }

  /// Trains as a trainer does, with a save after every second step.
  void train_to(int64_t last) {
    try {
      while (progress_.step() < last) {
        const at::Tensor gradient = at::ones({1});
        group_.all_reduce(gradient);
        weight_.add_(gradient);
        progress_.advance(/*non_finite=*/false);
        output_->events().write({{"event", "step"},
                                 {"step", progress_.step()},
                                 {"epoch", 1},
                                 {"loss", 0.5},
                                 {"lr", 0.1},
                                 {"skipped", false},
                                 {"samples_per_s", 1.0}});
        if (progress_.step() % 2 == 0) checkpointer_->save();
      }
    } catch (...) {
      checkpointer_->rescue(std::current_exception());
      throw;
    }
  }

 private:
  ProcessGroup& group_;
  at::Tensor weight_ = at::zeros({1});
  Progress progress_{100, 1, 1};
  RunSetup setup_;
  std::optional<Snapshot> snapshot_;
  std::unique_ptr<RunOutput> output_;
  std::unique_ptr<Checkpointer> checkpointer_;
};

/// Returns each checkpoint as "step:weight", with a "?" if it is not agreed, and the logged steps.
std::string describe_toy_run(const Path& run) {
  FileSystem& files = local_file_system();
  const RunFolder folder(files, run);
  std::string text;
  for (const int64_t step : folder.steps()) {
    const Checkpoint checkpoint = open_verified_checkpoint(files, folder.checkpoint_path(step));
    const at::Tensor weight =
        SafetensorsReader(files, checkpoint.folder / "model.safetensors").read("w");
    text += cat(step, ":", weight.item<float>(), checkpoint.manifest.run.agreed ? " " : "? ");
  }
  text += "logged ";
  for (const Json& event : read_results(files, run / kMetricsName, 1, 100)) {
    text += cat(event.at("step"));
  }
  return text;
}

}  // namespace

TEST_CASE("three ranks save together, and a rollback takes all of them and the log back") {
  const Scratch scratch;
  const Path run = scratch / "run";
  REQUIRE(
      join(ThreadRanks::run(3, [&](ProcessGroup& group) { ToyRank(group, run).train_to(6); }), "")
          .empty());
  REQUIRE(describe_toy_run(run) == "4:12 6:18 logged 123456");

  REQUIRE(
      join(ThreadRanks::run(2, [&](ProcessGroup& group) { ToyRank(group, run, 4).train_to(8); }),
           "")
          .empty());
  REQUIRE(describe_toy_run(run) == "6:16 8:20 logged 12345678");
  REQUIRE(local_file_system().exists(run / "set-aside/step-00000006/metrics.jsonl"));
}

TEST_CASE("whichever rank dies, exactly one survivor saves the last step") {
  for (const int victim : {0, 1, 2}) {
    CAPTURE(victim);
    const Scratch scratch;
    const auto errors = ThreadRanks::run(3, [&](ProcessGroup& group) {
      ToyRank(group, scratch / "run").train_to(group.rank() == victim ? 5 : 9);
    });
    REQUIRE(std::ranges::count(errors, "lost contact") == 2);
    REQUIRE(describe_toy_run(scratch / "run") == "2:6 4:12 5:15? logged 12345");
    const std::string log = contents_of(scratch / "run/metrics.jsonl");
    const std::string_view saved = R"("checkpoint","step":5)";
    REQUIRE(log.find(saved) != std::string::npos);
    REQUIRE(log.find(saved) == log.rfind(saved));
  }
}

TEST_CASE(
    "a rank whose state differs stops the save, unless the ranks are known to round differently") {
  for (const bool alike : {true, false}) {
    const Scratch scratch;
    const auto errors = ThreadRanks::run(3, [&](ProcessGroup& group) {
      ToyRank rank(group, scratch / "run", {}, alike);
      rank.train_to(3);
      if (group.rank() == 2) rank.weight().add_(0.5);
      rank.train_to(6);
    });
    for (const std::string& error : errors) {
      REQUIRE(error.starts_with("step 4 was not saved, because the state of rank 2") == alike);
    }
    // The next comparison finds them equal again.
    REQUIRE(describe_toy_run(scratch / "run") ==
            (alike ? "2:6 logged 1234" : "2:6 4:12? 6:18 logged 123456"));
  }
}

}  // namespace cairn
