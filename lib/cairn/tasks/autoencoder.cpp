#include <ATen/ops/cat.h>
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>

#include "cairn/config/key.h"
#include "cairn/data/transforms/classification.h"
#include "cairn/image/colour.h"
#include "cairn/models/architectures.h"
#include "cairn/tasks/tasks.h"

namespace cairn {
namespace {

/// A batch is 8-bit frames, which the model sees and is scored on as levels from 0 to 1.
class AutoencoderTask final : public Task {
 public:
  AutoencoderTask(const Config& config, const ClassList& /*classes*/, at::Device device)
      : Task(config),
        device_(device),
        width_(static_cast<int>(config.data.frame_width())),
        height_(static_cast<int>(config.data.frame_height())),
        channels_(config.data.channels.value()),
        filter_(filter_of(config.data)),
        flip_(config.augment.flip.value()) {}

  std::vector<TensorSpec> batch_spec() const override {
    return {{.sizes = {height_, width_, channels_}}};
  }

  void load(Sample sample, const Batch& batch, int64_t row) const override {
    std::ranges::copy(
        frame_of(sample.data.image(sample.index), sample.random && sample.random->chance(flip_)),
        row_of<uint8_t>(batch.front(), row));
  }

  Loss loss(Model& model, const Batch& batch, const Draws& /*draws*/) const override {
    const at::Tensor frames = levels_of(batch.front());
    const std::vector<at::Tensor> outputs = run(model, frames);
    return Loss::of_mean(model.has(Function::kLoss) ? own_loss(model, outputs, frames)
                                                    : at::mse_loss(outputs.front(), frames));
  }

  std::string loss_name() const override { return "the mean squared error"; }

  EvalRows eval_step(Model& model, const Batch& batch) const override {
    const at::Tensor frames = levels_of(batch.front());
    const std::vector<at::Tensor> outputs = run(model, frames);
    const at::Tensor own =
        model.has(Function::kLoss) ? own_loss_of_each(model, outputs, frames, batch) : at::Tensor();
    const at::Tensor errors = outputs.front().sub_(frames).square_().mean({1, 2, 3});
    return at::stack({own.defined() ? own : errors, errors}, 1);
  }
  int64_t eval_width() const override { return 2; }

  std::vector<Metric> metric_specs() const override {
    return {Metric::lowest("loss"), Metric::lowest("mse"), Metric::highest("psnr")};
  }
  std::vector<double> metrics(const EvalOutputs& outputs) const override {
    const double mse = outputs.mean(1);
    return {outputs.mean(0), mse, -10 * std::log10(std::max(mse, 1e-12))};
  }

  std::optional<Mistake> find_mistake(const EvalOutputs& outputs, int64_t sample) const override {
    const double mse = row_of<float>(outputs.rows, sample)[1];
    return Mistake{.size = mse, .caption = cat("mse ", mse)};
  }

  std::vector<Image> visualize(Model& model, const Batch& batch) const override {
    const at::Tensor levels =
        run(model, levels_of(batch.front())).front().mul_(255).round_().clamp_(0, 255);
    return images_of(at::cat({batch.front(), levels.permute({0, 2, 3, 1}).to(at::kByte)}, 2));
  }

  Prediction predict(Model& model, Image image, const PredictOptions& /*options*/) const override {
    const at::Tensor bytes = at::tensor(frame_of(image, /*mirrored=*/false))
                                 .view({1, height_, width_, channels_})
                                 .to(device_);
    if (!model.has(Function::kEncode)) {
      const auto mse =
          at::mse_loss(run(model, levels_of(bytes)).front(), levels_of(bytes)).item<double>();
      return {.answer = {{"mse", mse}},
              .summary = cat("mse ", mse),
              .picture = Prediction::Picture{.suffix = "reconstruction",
                                             .image = visualize(model, {bytes}).front()}};
    }
    const at::Tensor latent = model.run(Function::kEncode, {levels_of(bytes)})
                                  .front()
                                  .to(at::kCPU, at::kFloat)
                                  .contiguous();
    const float* values = row_of<float>(latent, 0);
    const std::vector<float> numbers(values, values + latent.numel());
    return {.answer = {{"latent", numbers}},
            .row = Prediction::Row{.table = "latents", .prefix = "z", .values = numbers}};
  }

 private:
  /// Its bytes as a batch has them.
  std::vector<uint8_t> frame_of(const Image& image, bool mirrored) const {
    Image frame = stretch(image, image.whole(), width_, height_, filter_, mirrored);
    return channels_ == 1 ? grey_levels(frame) : std::move(frame.pixels);
  }

  static at::Tensor levels_of(const at::Tensor& bytes) {
    return bytes.to(at::kFloat).div_(255).permute({0, 3, 1, 2});
  }

  /// The first output is the reconstruction, in fp32.
  static std::vector<at::Tensor> run(Model& model, const at::Tensor& frames) {
    std::vector<at::Tensor> outputs = model.run(Function::kForward, {frames});
    const at::Tensor& result = outputs.front() = outputs.front().to(at::kFloat);
    if (result.sizes() != frames.sizes()) {
      refuse("the model gives ", result.sizes(), " for frames of ", frames.sizes(),
             ", but an autoencoder must give the same shape");
    }
    return outputs;
  }

  at::Device device_;
  int width_;
  int height_;
  int64_t channels_;
  Filter filter_;
  double flip_;
};

bool is_grey(const Image& image) {
  const std::vector<uint8_t>& rgb = image.pixels;
  for (size_t i = 0; i < rgb.size(); i += Image::kChannels) {
    if (rgb[i] != rgb[i + 1] || rgb[i] != rgb[i + 2]) return false;
  }
  return true;
}

void take_shape_from(const Dataset& frames, DataConfig& data) {
  constexpr int64_t kFramesSeen = 16;
  bool has_colour = false;
  std::string problem;
  for (int64_t i = 0; i < std::min(kFramesSeen, frames.size()); ++i) {
    try {
      const Image image = frames.image(i * std::max<int64_t>(frames.size() / kFramesSeen, 1));
      if (!data.frame_size) data.frame_size = {image.width, image.height};
      has_colour = has_colour || !is_grey(image);
    } catch (const BadImage& error) {
      if (problem.empty()) problem = error.what();
    }
  }
  if (!data.frame_size) refuse(problem);
  if (!data.channels) data.channels = has_colour ? 3 : 1;
}

void resolve_autoencoder_settings(Config& config, const Dataset* train) {
  DataConfig& data = config.data;
  if (!data.frame_size || !data.channels) {
    if (train == nullptr) {
      refuse("this autoencoder does not say its data.frame_size and data.channels");
    }
    take_shape_from(*train, data);
  }
  if (data.channels != 1 && data.channels != 3) {
    config.refuse_key("data.channels", "must be 1 or 3");
  }
  if (!config.augment.flip) config.augment.flip = 0;
  if (config.augment.crop.value_or("none") != "none") {
    config.refuse_key("augment.crop", "must be none for an autoencoder, which sees whole frames");
  }

  const Architecture& architecture = find_architecture(config);
  if (architecture.uses("model.latent") && !config.model.latent) config.model.latent = 32;
  if (architecture.uses("model.depth") && !config.model.depth) {
    int64_t depth = 1;
    while (std::max(data.frame_width(), data.frame_height()) > int64_t{8} << depth) ++depth;
    config.model.depth = depth;
  }
}

Json describe_frames(const Config& config) {
  const DataConfig& data = config.data;
  const auto channels = static_cast<size_t>(data.channels.value());
  return {{"input_size", {channels, data.frame_height(), data.frame_width()}},
          {"resize", "stretch"},
          {"interpolation", data.interpolation},
          {"mean", std::vector(channels, 0.0)},
          {"std", std::vector(channels, 1.0)}};
}

}  // namespace

TaskFactory autoencoder_task() {
  return {.name = "autoencoder",
          .make = make_task<AutoencoderTask>,
          .labels = Labels::kNone,
          .default_model = "conv_autoencoder",
          .own_keys = keys_for({Feature::kFrames}),
          .resolve = resolve_autoencoder_settings,
          .cached_shape =
              [](const Config& config, Split /*split*/) {
                const Size size{.width = static_cast<int>(config.data.frame_width()),
                                .height = static_cast<int>(config.data.frame_height())};
                return std::optional(CachedShape{.size = size, .fit = CachedShape::Fit::kStretch});
              },
          .describe_input = describe_frames};
}

}  // namespace cairn
