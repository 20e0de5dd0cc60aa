#include "cairn/optim/schedule.h"

#include "cairn/config/reader.h"
#include "support/testing.h"

namespace cairn {
namespace {

/// Ten epochs of ten steps, with a peak rate of 1.
Schedule schedule_with(const std::vector<std::string>& settings) {
  Config config;
  apply_overrides(config, {"train.epochs=10", "optimizer.lr=1"});
  apply_overrides(config, settings);
  return {schedule_options(config), 10};
}

}  // namespace

TEST_CASE("a cosine falls from the peak to the least rate, and is halfway in the middle") {
  const Schedule schedule = schedule_with({"schedule.min_lr=0.2"});
  REQUIRE(schedule.lr(0) == 1);
  REQUIRE(is_near(schedule.lr(50), 0.6));
  REQUIRE(is_near(schedule.lr(99), 0.2, 1e-3));
}

TEST_CASE("a warmup is linear, and ends after its epochs") {
  const Schedule schedule =
      schedule_with({"schedule={name: constant, warmup_epochs: 2, warmup_lr: 0.2}"});
  REQUIRE(is_near(schedule.lr(0), 0.2));
  REQUIRE(is_near(schedule.lr(10), 0.6));
  REQUIRE(schedule.is_warming_up(19));
  REQUIRE(!schedule.is_warming_up(20));
  REQUIRE(schedule.lr(20) == 1);
}

TEST_CASE("a step schedule decays at the first step of every third epoch") {
  const Schedule schedule =
      schedule_with({"schedule={name: step, decay_epochs: 3, decay_rate: 0.5}"});
  REQUIRE(schedule.lr(29) == 1);
  REQUIRE(schedule.lr(30) == 0.5);
  REQUIRE(schedule.lr(99) == 0.125);
}

TEST_CASE("a rate that moves by epoch is constant within each") {
  const Schedule schedule = schedule_with({"schedule.update=epoch"});
  REQUIRE(schedule.lr(50) == schedule.lr(59));
  REQUIRE(is_near(schedule.lr(59), 0.5));
}

TEST_CASE("one cycle rises from a twenty-fifth, and peaks at pct_start") {
  const Schedule schedule = schedule_with({"schedule={name: onecycle, pct_start: 0.25}"});
  REQUIRE(is_near(schedule.lr(0), 0.04));
  REQUIRE(is_near(schedule.lr(24), 1));
  REQUIRE(schedule.lr(99) < 1e-4);
}

}  // namespace cairn
