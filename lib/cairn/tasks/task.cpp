#include "cairn/tasks/task.h"

#include <array>

namespace cairn {

const TaskKind& find_task(const Config& config) {
  static constexpr std::array<TaskKind, 1> kTasks{{
      {.name = "classification", .make = make_classification},
  }};
  return find_named(kTasks, config.task, config, "task");
}

}  // namespace cairn
