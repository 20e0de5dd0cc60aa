#include "cairn/tasks/task.h"

#include <algorithm>
#include <array>

namespace cairn {

const TaskKind& find_task(const Config& config) {
  static constexpr std::array<TaskKind, 1> kTasks{{
      {.name = "classification", .make = make_classification},
  }};
  return find_named(kTasks, config.task, config, "task");
}

std::vector<Image> images_of(const at::Tensor& batch) {
  std::vector<Image> images;
  for (const at::Tensor& row : batch.contiguous().unbind()) {
    Image& image = images.emplace_back(row.size(1), row.size(0));
    std::copy_n(row.const_data_ptr<uint8_t>(), image.pixels.size(), image.pixels.begin());
  }
  return images;
}

}  // namespace cairn
