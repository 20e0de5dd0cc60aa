#pragma once

#include <span>

#include "cairn/config/key.h"
#include "cairn/tasks/task.h"

namespace cairn {

/// What a family of detectors has of its own: its targets, its loss, and the way from its outputs
/// to boxes. All boxes here are in shares of the model's input.
class Detector {
 public:
  using Outputs = std::vector<at::Tensor>;

  /// Whether boxes are wanted for the scores, or for people to look at.
  enum class Use : uint8_t { kScoring, kShowing };

  virtual ~Detector() = default;

  /// Returns the tensors of one sample's targets. All zeros must stand for no objects.
  virtual std::vector<Task::TensorSpec> target_spec() const = 0;
  /// Writes a row of the targets. Loader threads call it concurrently.
  virtual void encode(const std::vector<Box>& objects, const Batch& targets, int64_t row) const = 0;
  /// Returns the objects that a row of targets on the host stands for.
  virtual std::vector<Detection> objects_in(const Batch& targets, int64_t row) const = 0;

  /// Lets a new model suit the training data. `objects` returns a sample of its boxes.
  virtual void fit_model(Model& /*model*/,
                         const std::function<std::vector<Box>()>& /*objects*/) const {}

  /// Runs the model, and returns what the methods below take.
  virtual Outputs run(Model& model, const at::Tensor& input) const = 0;

  /// Returns `term_count()` floats for each image, whose sums over the images make the loss.
  virtual at::Tensor loss_terms(const Outputs& outputs, const Batch& targets) const = 0;
  virtual int64_t term_count() const = 0;
  /// Returns the loss for those sums, on their device and in their type.
  virtual Loss loss(const at::Tensor& sums) const = 0;
  /// Returns the names of that loss's terms.
  virtual std::vector<std::string> logged_terms() const { return {}; }

  /// Returns for each image the floats that `detect` needs, without waiting for the device.
  virtual at::Tensor candidates(const Outputs& outputs, Use use) const = 0;
  /// Returns one image's boxes, best first. Any thread may call it.
  virtual std::vector<Detection> detect(std::span<const float> candidates, Use use) const = 0;
  /// The most boxes that `detect` returns for scoring.
  virtual int64_t most_detections() const = 0;
};

/// What a detector is made for. The references need not outlive it.
struct DetectorSetup {
  const Config& config;
  int64_t classes;
  int64_t width;
  int64_t height;
  at::Device device;
};

struct DetectorFactory {
  /// The name by which an `Architecture` asks for it.
  std::string name;
  std::function<std::unique_ptr<Detector>(const DetectorSetup&)> make;
  /// The value of `data.letterbox: auto`.
  bool letterboxes = false;
  /// That of the keys which only it uses.
  Feature feature = Feature::kNone;
  /// The same as a task's `resolve`, which has already given `data.image_size` a value.
  std::function<void(Config& config, const Dataset* train)> resolve;
};

/// Returns the detector for `model.name`.
const DetectorFactory& find_detector(const Config& config);

DetectorFactory ssd_detector();
DetectorFactory yolov5_detector();

}  // namespace cairn
