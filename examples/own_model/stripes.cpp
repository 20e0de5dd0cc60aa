// A program with a model and a dataset of its own, and all of Cairn's subcommands:
//   stripes run --nproc-per-node 2 train -c stripes.yaml --resume
#include "cairn/core/random.h"
#include "cairn/data/dataset.h"
#include "cairn/models/architectures.h"
#include "cairn/models/layers.h"
#include "cairn/models/network.h"
#include "cairn/program.h"

namespace {

class TwoLayers final : public cairn::Network {
 public:
  TwoLayers(int64_t width, int64_t classes)
      : conv_(register_module("conv", cairn::make_conv({.in = 3, .out = width, .kernel = 3}))),
        norm_(register_module("norm", cairn::BatchNorm(width))),
        head_(register_module("head", torch::nn::Linear(width, classes))) {}

  at::Tensor forward(const at::Tensor& images) override {
    return head_(norm_(conv_(images)).relu().mean({2, 3}));
  }

 private:
  cairn::Conv conv_;
  cairn::BatchNorm norm_;
  torch::nn::Linear head_;
};

/// Noisy stripes, made up on request. An image must follow from its index alone.
class Stripes final : public cairn::Dataset {
 public:
  explicit Stripes(uint64_t seed)
      : Dataset({cairn::Field::image(), cairn::Field::label({"across", "down"})}), seed_(seed) {}

  int64_t size() const override { return 512; }
  std::string fingerprint() const override { return cairn::cat("stripes-", seed_); }

  cairn::FieldValue read(int64_t index, const cairn::Field& field) const override {
    if (field.name == "label") return index % 2;
    cairn::Random random(cairn::random_bits(seed_, static_cast<uint64_t>(index)));
    cairn::Image image(16, 16);
    for (size_t i = 0; i < image.pixels.size(); ++i) {
      const size_t line = label(index) == 0 ? i / image.row_bytes() : i / 3;
      image.pixels[i] =
          static_cast<uint8_t>(line % 2 * 60 + static_cast<size_t>(random.below(190)));
    }
    return image;
  }

 private:
  uint64_t seed_;
};

}  // namespace

int main(int argc,
         char** argv) {  // NOLINT(bugprone-exception-escape): only for a name that is taken
  cairn::register_architecture({.name = "two_layers",
                                .build =
                                    [](const cairn::Config& config, int64_t classes) {
                                      return std::make_shared<TwoLayers>(config.model.width.value(),
                                                                         classes);
                                    },
                                .own_keys = {"model.width"}});
  cairn::register_dataset_format(
      {.matches =
           [](const cairn::DatasetSource& source) {
             return source.path.filename() == "made-up-stripes";
           },
       .open =
           [](const cairn::DatasetSource& source, const std::string& /*listing*/) {
             return std::make_unique<Stripes>(source.split == cairn::Split::kTraining ? 1 : 2);
           }});
  return cairn::run_program(argc, argv);
}
