// A program with a task and a config key of its own. The task trains any of Cairn's classifiers to
// find a bright dot in a noisy image:
//   dots run --nproc-per-node 2 train -c dots.yaml --resume
#include <ATen/ops/huber_loss.h>

#include <algorithm>

#include "cairn/config/custom_keys.h"
#include "cairn/data/transforms/classification.h"
#include "cairn/program.h"
#include "cairn/tasks/model_input.h"
#include "cairn/tasks/tasks.h"

namespace {

constexpr int kSide = 16;

/// Made-up images. The targets of each are the x and y of its dot, from 0 to 1.
class Dots final : public cairn::Dataset {
 public:
  Dots() : Dataset({cairn::Field::image(kSide), cairn::Field::targets()}) {}

  int64_t size() const override { return 400; }
  std::string fingerprint() const override { return "dots"; }

  cairn::FieldValue read(int64_t index, const cairn::Field& field) const override {
    cairn::Random place(static_cast<uint64_t>(index));
    std::vector<float> dot{static_cast<float>(place.below(kSide)) / kSide,
                           static_cast<float>(place.below(kSide)) / kSide};
    if (field.name == "targets") return dot;
    cairn::Random random(cairn::random_bits(1, static_cast<uint64_t>(index)));
    cairn::Image image(kSide, kSide);
    for (uint8_t& level : image.pixels) level = static_cast<uint8_t>(random.below(40));
    const auto x = static_cast<ptrdiff_t>(dot[0] * kSide);
    std::fill_n(image.row(static_cast<int>(dot[1] * kSide)) + 3 * x, 3, 255);
    return image;
  }
};

class FindTheDot final : public cairn::Task {
 public:
  FindTheDot(const cairn::Config& config, const cairn::ClassList& /*classes*/, at::Device device)
      : Task(config),
        device_(device),
        transform_(config),
        input_(config.data, device),
        delta_(config.get<double>("loss.delta")) {}

  // A sample is an image of bytes and its two targets.
  std::vector<TensorSpec> batch_spec() const override {
    return {{.sizes = {transform_.size(), transform_.size(), 3}, .type = at::kByte},
            {.sizes = {2}, .type = at::kFloat}};
  }

  // There is no augmentation, since a crop or a flip would move the dot.
  void load(cairn::Sample sample, const cairn::Batch& batch, int64_t row) const override {
    std::ranges::copy(transform_.for_validation(sample.data.image(sample.index)).pixels,
                      cairn::row_of<uint8_t>(batch[0], row));
    std::copy_n(sample.data.targets(sample.index).begin(), 2, cairn::row_of<float>(batch[1], row));
  }

  cairn::Loss loss(cairn::Model& model, const cairn::Batch& batch,
                   const cairn::Draws& /*draws*/) const override {
    return cairn::Loss::of_mean(
        at::huber_loss(locate(model, batch[0]), batch[1], at::Reduction::Mean, delta_));
  }

  // Validation keeps one number of each sample: how far the model's answer is from the dot.
  int64_t eval_width() const override { return 1; }
  cairn::EvalRows eval_step(cairn::Model& model, const cairn::Batch& batch) const override {
    return locate(model, batch[0]).sub(batch[1]).square().sum(1, /*keepdim=*/true).sqrt();
  }

  std::vector<cairn::Metric> metric_specs() const override {
    return {cairn::Metric::lowest("pixels_off")};
  }
  std::vector<double> metrics(const cairn::EvalOutputs& outputs) const override {
    return {outputs.mean(0) * kSide};
  }

  cairn::Prediction predict(cairn::Model& model, cairn::Image image,
                            const cairn::PredictOptions& /*options*/) const override {
    const at::Tensor input = cairn::batch_of(transform_.for_validation(std::move(image)), device_);
    const at::Tensor dot = locate(model, input)[0].cpu();
    return {.answer = {{"x", dot[0].item<double>()}, {"y", dot[1].item<double>()}}};
  }

 private:
  at::Tensor locate(cairn::Model& model, const at::Tensor& images) const {
    return model.forward(input_(images, model.input_type())).to(at::kFloat);
  }

  at::Device device_;
  cairn::ImageTransform transform_;
  cairn::ModelInput input_;
  double delta_;
};

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): only for a name that is taken
int main(int argc, char** argv) {
  cairn::register_key("loss.delta", 0.1, "The error above which the Huber loss is linear.")
      .within(0.001, 1);
  cairn::register_task(
      {.name = "find_the_dot",
       .make = cairn::make_task<FindTheDot>,
       .labels = cairn::Labels::kNone,
       .shares_models_with = "classification",
       .default_model = "smallnet",
       .own_keys = {"loss.delta", "data.image_size", "data.crop_pct", "data.mean", "data.std"},
       .num_outputs = [](const cairn::Config&, const cairn::ClassList&) { return 2; },
       .resolve = cairn::resolve_image_task});
  cairn::register_dataset_format(
      {.matches =
           [](const cairn::DatasetSource& source) {
             return source.path.filename() == "made-up-dots";
           },
       .open = [](const cairn::DatasetSource&,
                  const std::string&) { return std::make_unique<Dots>(); }});
  return cairn::run_program(argc, argv);
}
