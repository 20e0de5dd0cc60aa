#pragma once

#include "cairn/data/transforms/classification.h"
#include "cairn/tasks/model_input.h"
#include "cairn/tasks/tasks.h"

namespace cairn {

/// What the tasks share in which a model gives an image a score for each class: augmentation,
/// mixing, class weights and predictions. A batch has the images and then their labels.
class ImageClassifier : public Task {
 public:
  ImageClassifier(const Config& config, ClassList classes, at::Device device);

  void see_training_data(const Dataset& data) override;
  void check_model(Model& model, const Batch& batch) const override;
  void begin_epoch(int64_t epoch) override;

  Loss loss(Model& model, const Batch& batch, const Draws& draws) const override;
  std::vector<float> draw(uint64_t random_key) const override;

  Prediction predict(Model& model, Image image, const PredictOptions& options) const override;

  std::vector<Image> preview(const Batch& batch, uint64_t random_key) const override;

  /// Returns a factory for such a task, without its `name` and `make`.
  static TaskFactory factory();

 protected:
  enum BatchPart : uint8_t { kImages, kLabels };

  /// The share that each image has of itself, where the rest is from the image as far from the
  /// batch's end. It is on the device if a graph is to record the loss.
  struct Mixing {
    /// Returns the mix of what `value_for` gives for the labels and for the partners' labels.
    at::Tensor blend(const at::Tensor& labels,
                     const std::function<at::Tensor(const at::Tensor&)>& value_for) const;

    double share = 1;
    at::Tensor share_on_device;
  };

  /// Returns Cairn's own loss for scores in fp32.
  virtual Loss usual_loss(const at::Tensor& scores, const at::Tensor& labels,
                          const Mixing& mixing) const = 0;
  virtual at::Tensor probabilities(const at::Tensor& scores) const = 0;
  /// Returns the weight that evens out a class with `count` of the `total` images, among that many
  /// classes that have any.
  virtual double balancing_weight(double count, double total, double classes) const = 0;

  TensorSpec image_spec() const { return input_.spec(); }
  void load_image(const Sample& sample, const Batch& batch, int64_t row) const {
    input_.write(transformed(transform_, sample), batch[kImages], row);
  }

  /// Returns the model's outputs. It lets go of the images first, so that mixed ones add nothing to
  /// the model's peak.
  std::vector<at::Tensor> run(Model& model, at::Tensor images, const at::Tensor& mix = {}) const;
  /// Returns N x classes scores in fp32.
  at::Tensor scores_in(const std::vector<at::Tensor>& outputs) const;

  const Config& config() const { return config_; }
  const ClassList& classes() const { return classes_; }
  /// Each class's weight in the loss, on the device. It is undefined if all are 1.
  const at::Tensor& weights() const { return weights_; }
  /// The mean weight of a training sample's classes.
  double usual_weight() const { return usual_weight_; }

 private:
  Loss train_on(Model& model, at::Tensor images, const at::Tensor& labels, const Mixing& mixing,
                const at::Tensor& mix) const;

  bool is_one_logit(const at::Tensor& scores) const;

  const Config& config_;
  ClassList classes_;
  bool has_one_class_;  ///< For each image.
  at::Device device_;
  ImageTransform transform_;
  ModelInput input_;
  AugmentConfig augment_;  ///< That of the present epoch.
  at::Tensor weights_;
  double usual_weight_ = 1;
};

}  // namespace cairn
