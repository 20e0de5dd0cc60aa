// A program with a sampler, a metric sink and a callback of its own:
//   hooks run --nproc-per-node 2 train -c hooks.yaml --resume
#include <sstream>

#include "cairn/config/custom_keys.h"
#include "cairn/core/random.h"
#include "cairn/data/sampler.h"
#include "cairn/program.h"
#include "cairn/report/metric_sink.h"
#include "cairn/train/callback.h"

namespace {

/// Draws a class at random, and then any of its images.
class ClassSampler final : public cairn::Sampler {
 public:
  ClassSampler(const cairn::Config& config, const cairn::Dataset& data)
      : seed_(config.seed), by_class_(data.classes().size()) {
    for (int64_t i = 0; i < data.size(); ++i) {
      by_class_.at(static_cast<size_t>(data.label(i))).push_back(i);
    }
    std::erase(by_class_, std::vector<int64_t>());
  }

  // The answer follows from the seed, the epoch and the position, so there is nothing to save.
  int64_t index(int64_t epoch, int64_t position) const override {
    cairn::Random random(cairn::random_key(seed_, cairn::Purpose::kOrder, epoch, position));
    const std::vector<int64_t>& members = by_class_[random.bits() % by_class_.size()];
    return members[random.bits() % members.size()];
  }

 private:
  int64_t seed_;
  std::vector<std::vector<int64_t>> by_class_;
};

/// Writes the loss of each step to loss.csv in the run folder.
class LossTable final : public cairn::MetricSink {
 public:
  // A start that was killed may have written steps that this start makes again. They are cut off.
  explicit LossTable(const cairn::SinkContext& context) {
    const cairn::Path path = context.folder / "loss.csv";
    const bool exists = context.files.exists(path);
    std::istringstream lines(exists ? cairn::read_file(context.files, path, UINT32_MAX) : "");
    uint64_t kept = 0;
    for (std::string line; std::getline(lines, line) && !lines.eof(); kept += line.size() + 1) {
      if (std::stoll(line) > context.step) break;
    }
    file_ = context.files.write(path, kept);
  }

  void write(const cairn::Json& event) override {
    if (event.at("event") != "step") return;
    file_->append(cairn::cat(event.at("step"), ",", event.at("loss"), "\n"));
  }

  void sync() override { file_->sync(); }

 private:
  std::unique_ptr<cairn::WritableFile> file_;
};

/// Finishes the run once the accuracy has been on target in two validations in a row.
class StopOnTarget final : public cairn::Callback {
 public:
  explicit StopOnTarget(double target) : target_(target) {}

  void on_validation_end(const cairn::Progress& /*progress*/, const cairn::Json& event) override {
    streak_ = event.at("top1").get<double>() >= target_ ? streak_ + 1 : 0;
  }

  std::optional<std::string> should_stop(const cairn::Progress& /*progress*/) const override {
    if (streak_ < 2) return std::nullopt;
    return "train.target_top1";
  }

  // The streak is all that it remembers, so each checkpoint saves that.
  cairn::Json state() const override { return streak_; }
  void load_state(const cairn::Json& saved) override { saved.get_to(streak_); }

 private:
  double target_;
  int64_t streak_ = 0;
};

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): only for a name that is taken
int main(int argc, char** argv) {
  cairn::register_key("train.target_top1", 100.0, "The accuracy at which the run finishes early.")
      .within(0, 100);
  cairn::register_sampler({.name = "with_replacement",
                           .make = [](const cairn::Config& config, const cairn::Dataset& data) {
                             return std::make_unique<ClassSampler>(config, data);
                           }});
  cairn::register_metric_sink(
      [](const cairn::SinkContext& context) { return std::make_unique<LossTable>(context); });
  cairn::register_callback({.name = "stop_on_target", .make = [](const cairn::Config& config) {
                              return std::make_unique<StopOnTarget>(
                                  config.get<double>("train.target_top1"));
                            }});
  return cairn::run_program(argc, argv);
}
