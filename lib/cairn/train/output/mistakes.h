#pragma once

#include "cairn/tasks/task.h"

namespace cairn {

/// Small pictures of the validation samples that a model got most wrong.
class MistakeGallery {
 public:
  MistakeGallery(const Task& task, const EvalOutputs& outputs);

  bool empty() const { return pictures_.empty(); }
  /// Returns each one's `name`, its `caption`, and its `png` in Base64.
  Json to_json() const;
  /// Returns all of them in one picture. There must be one.
  Image grid() const;

 private:
  struct Picture {
    std::string name;
    std::string caption;
    Image image;
  };

  std::vector<Picture> pictures_;
};

}  // namespace cairn
