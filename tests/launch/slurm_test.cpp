#include "cairn/launch/slurm.h"

#include "support/testing.h"

namespace cairn {

TEST_CASE("the first host of a Slurm node list keeps its zeros") {
  REQUIRE(first_host_of("gpu7") == "gpu7");
  REQUIRE(first_host_of("a,b") == "a");
  REQUIRE(first_host_of("gpu[07-09,12],cpu1") == "gpu07");
  REQUIRE(first_host_of("gpu[3,5-6]") == "gpu3");
  REQUIRE(first_host_of("rack[1-2]-n[004]") == "rack1-n004");
  require_refusal([] { first_host_of("gpu[1-2"); }, {"SLURM_STEP_NODELIST"});
}

TEST_CASE("Slurm's counts of tasks are expanded") {
  REQUIRE(tasks_on_node("8", 0) == 8);
  REQUIRE(tasks_on_node("2(x3),1,4(x12)", 2) == 2);
  REQUIRE(tasks_on_node("2(x3),1,4(x12)", 3) == 1);
  REQUIRE(tasks_on_node("2(x3),1,4(x12)", 15) == 4);
  require_refusal([] { tasks_on_node("2(x3)", 3); }, {"no count for node 3"});
  require_refusal([] { tasks_on_node("2(x", 0); }, {"SLURM_STEP_TASKS_PER_NODE"});
}

}  // namespace cairn
