#include <ATen/ops/zeros.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "cairn/commands/commands.h"
#include "cairn/models/architectures.h"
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
  void load(const Dataset& /*dataset*/, int64_t /*index*/, std::optional<Random> /*random*/,
            const Batch& batch, int64_t row) const override {
    std::fill_n(row_of<float>(batch[0], row), batch[0].stride(0), 1.0F);
  }
  at::Tensor loss(Model& model, const Batch& batch, uint64_t /*random_key*/) const override {
    return model.forward(batch[0]).mean();
  }
  at::Tensor eval_step(Model& /*model*/, const Batch& batch) const override {
    return at::zeros({batch[0].size(0), 1});
  }
  PendingRows begin_eval_step(Model& /*model*/, const Batch& /*batch*/) const override {
    return [this, number = ++begun_] {
      const auto is_followed = [&] { return begun_ > number || number == 4; };
      for (int wait = 0; wait < 1000 && !is_followed(); ++wait) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      }
      return std::vector{is_followed() ? 1.0F : 0.0F};
    };
  }
  int64_t eval_width() const override { return 1; }
  std::vector<std::string> metric_names() const override { return {"followed"}; }
  std::vector<double> metrics(const EvalOutputs& outputs) const override {
    return {outputs.sum(0)};
  }

 private:
  mutable std::atomic<int> begun_ = 0;
};

}  // namespace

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
