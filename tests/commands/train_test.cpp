#include <ATen/ops/zeros.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "cairn/checkpoint/run_folder.h"
#include "cairn/commands/commands.h"
#include "cairn/models/architectures.h"
#include "cairn/report/metrics_log.h"
#include "cairn/tasks/tasks.h"
#include "support/testing.h"
#include "support/watched_file_system.h"

namespace cairn {
namespace {

TrainRequest tiny_run(const Scratch& folder) {
  using namespace std::string_literals;
  folder.write("train-labels-idx1-ubyte", "\0\0\x08\x01\0\0\0\x04\0\1\0\1"s);
  const Path images =
      folder.write("train-images-idx3-ubyte", "\0\0\x08\x03\0\0\0\x04\0\0\0\x10\0\0\0\x10"s +
                                                  std::string(size_t{4} * 16 * 16, 'x'));
  TrainRequest request;
  request.resume = true;
  request.overrides = {"device=cpu",
                       "model.name=smallnet",
                       "train.global_batch=4",
                       "train.epochs=4",
                       "checkpoint.every_steps=1",
                       "checkpoint.background=false",
                       cat("data.train=", images),
                       cat("output=", folder / "run")};
  return request;
}

/// The host's work on a validation batch ends only once the next batch has been begun. It gives 1
/// if that happened.
class WaitingTask final : public Task {
 public:
  WaitingTask(const Config& config, const ClassList& /*classes*/, at::Device /*device*/)
      : Task(config) {}

  std::vector<TensorSpec> batch_spec() const override {
    return {{.sizes = {3, 8, 8}, .type = at::kFloat}};
  }
  void load(Sample /*sample*/, const Batch& batch, int64_t row) const override {
    std::fill_n(row_of<float>(batch[0], row), batch[0].stride(0), 1.0F);
  }
  Loss loss(Model& model, const Batch& batch, const Draws& /*draws*/) const override {
    return Loss::of_mean(model.forward(batch[0]).mean());
  }
  EvalRows eval_step(Model& /*model*/, const Batch& batch) const override {
    if (batch[0].sum().item<float>() == 0) return at::zeros({batch[0].size(0), 1});  // A dry run.
    return [this, number = ++begun_] {
      const auto is_followed = [&] { return begun_ > number || number == 4; };
      for (int wait = 0; wait < 1000 && !is_followed(); ++wait) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      }
      return std::vector{is_followed() ? 1.0F : 0.0F};
    };
  }
  int64_t eval_width() const override { return 1; }
  std::vector<Metric> metric_specs() const override { return {Metric::highest("followed")}; }
  std::vector<double> metrics(const EvalOutputs& outputs) const override {
    return {outputs.sum(0)};
  }

 private:
  mutable std::atomic<int> begun_ = 0;
};

/// Sample i weighs 0.5 i and is to be answered with i. Its first metric gets worse in each
/// validation.
class WeightedTask final : public Task {
 public:
  WeightedTask(const Config& config, const ClassList& /*classes*/, at::Device /*device*/)
      : Task(config) {}

  std::vector<TensorSpec> batch_spec() const override {
    return {{.sizes = {3, 8, 8}, .type = at::kFloat}};
  }
  void load(Sample sample, const Batch& batch, int64_t row) const override {
    std::fill_n(row_of<float>(batch[0], row), batch[0].stride(0), static_cast<float>(sample.index));
  }
  Loss loss(Model& model, const Batch& batch, const Draws& /*draws*/) const override {
    const at::Tensor indices = batch[0].amax({1, 2, 3});
    const at::Tensor weights = indices.mul(weight_scale);
    const at::Tensor errors = model.forward(batch[0]).select(1, 0).sub(indices).square();
    Loss total = Loss::of_sum(errors.mul(weights).sum(), weights.sum());
    total.terms = {indices.mul(weights).sum()};
    return total;
  }
  std::vector<std::string> loss_terms() const override { return {"index"}; }
  EvalRows eval_step(Model& /*model*/, const Batch& batch) const override {
    return at::zeros({batch[0].size(0), 1});
  }
  int64_t eval_width() const override { return 1; }
  std::vector<Metric> metric_specs() const override {
    return {Metric::lowest("mae"), Metric::highest("other")};
  }
  std::vector<double> metrics(const EvalOutputs& /*outputs*/) const override {
    return {++validations_, 0};
  }

  static inline double weight_scale = 0.5;

 private:
  mutable double validations_ = 0;
};

/// Returns the steps of a run of that task.
std::vector<Json> train_weighted(const Scratch& folder, const std::vector<std::string>& settings) {
  static const bool kIsRegistered = [] {
    register_task({.name = "weighted",
                   .make = make_task<WeightedTask>,
                   .shares_models_with = "classification"});
    return true;
  }();
  REQUIRE(kIsRegistered);
  TrainRequest request = tiny_run(folder);
  request.overrides.insert(
      request.overrides.end(),
      {"task=weighted", "model={width: 2, batch_norm: false}", "optimizer.lr=0.01"});
  request.overrides.insert(request.overrides.end(), settings.begin(), settings.end());
  train(local_file_system(), request);
  std::vector<Json> steps = read_results(local_file_system(), folder / "run/metrics.jsonl", 1, 4);
  std::erase_if(steps, [](const Json& event) { return event.at("event") != "step"; });
  REQUIRE(steps.size() == 4);
  return steps;
}

}  // namespace

TEST_CASE("a weighted loss trains alike however the batch is cut, and whatever the weights' unit") {
  const std::vector<Json> whole = train_weighted(Scratch(), {"train.micro_batch=4"});
  REQUIRE(whole[3].at("loss") < whole[0].at("loss"));
  for (const auto& [micro_batch, scale] : {std::pair(1, 0.5), {2, 0.5}, {4, 3.0}}) {
    WeightedTask::weight_scale = scale;
    const std::vector<Json> cut =
        train_weighted(Scratch(), {cat("train.micro_batch=", micro_batch)});
    for (size_t step = 0; step < whole.size(); ++step) {
      CAPTURE(micro_batch, step);
      REQUIRE(is_near(cut[step].at("index"), (1.0 + 4 + 9) / (1 + 2 + 3), 1e-5));
      for (const char* name : {"loss", "grad_norm"}) {
        REQUIRE(is_near(cut[step].at(name).get<double>() / whole[step].at(name).get<double>(), 1,
                        1e-4));
      }
    }
  }
  WeightedTask::weight_scale = 0.5;
}

TEST_CASE("the best checkpoint goes by the direction that the metric states") {
  const Scratch folder;
  train_weighted(folder,
                 {"train.best_metric=mae", cat("data.val=", folder / "train-images-idx3-ubyte")});
  REQUIRE(find_checkpoint(local_file_system(), folder / "run/best").step() == 1);
}

TEST_CASE("validation begins the next batch while the host finishes the last") {
  const Scratch folder;
  register_task(
      {.name = "waiting", .make = make_task<WaitingTask>, .shares_models_with = "classification"});
  TrainRequest request = tiny_run(folder);
  request.overrides.insert(request.overrides.end(),
                           {"task=waiting", "train={epochs: 1, val_batch: 1}",
                            cat("data.val=", folder / "train-images-idx3-ubyte")});
  REQUIRE(train(local_file_system(), request) == ExitCode::kDone);
  const std::string log = read_file(local_file_system(), folder / "run/metrics.jsonl", 1U << 20U);
  REQUIRE(log.find(R"("followed":4.0)") != std::string::npos);
}

TEST_CASE("a registered model takes only the keys that it lists, and lists only keys") {
  const Scratch folder;
  register_architecture({.name = "narrow", .build = build_smallnet, .own_keys = {"model.width"}});
  register_architecture({.name = "mistyped", .build = build_smallnet, .own_keys = {"model.widht"}});
  const auto train_with = [&](const char* model) {
    TrainRequest request = tiny_run(folder);
    request.overrides.emplace_back(model);
    train(local_file_system(), request);
  };
  require_refusal([&] { train_with("model={name: narrow, latent: 3}"); },
                  {"model.latent does not apply to narrow"});
  REQUIRE_THROWS_WITH(
      train_with("model.name=mistyped"),
      R"(the own_keys of the model mistyped have "model.widht", which is no key; did you mean "model.width"?)");
  train_with("model={name: narrow, width: 2}");
}

TEST_CASE("a stopped run leaves no handler and no stop behind for the next") {
  const Scratch folder;
  const TrainRequest request = tiny_run(folder);
  const auto handler_before = std::signal(SIGUSR1, SIG_IGN);

  WatchedFileSystem signalling([](const std::string& operation, const Path& path) {
    if (operation == "rename" && path.filename() == "step-00000001") std::raise(SIGUSR1);
  });
  REQUIRE(train(signalling, request) == ExitCode::kInterrupted);
  REQUIRE(std::signal(SIGUSR1, handler_before) == SIG_IGN);
  REQUIRE(train(local_file_system(), request) == ExitCode::kDone);
}

}  // namespace cairn
