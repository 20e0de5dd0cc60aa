#include "cairn/train/output/mistakes.h"

#include <yaml-cpp/binary.h>

#include <algorithm>
#include <cmath>

#include "cairn/image/drawing.h"
#include "cairn/image/grid.h"
#include "cairn/image/resize.h"

namespace cairn {
namespace {

constexpr size_t kMistakesShown = 12;

/// Shrinks the image until no side is over `side`.
Image thumbnail(Image image, int side) {
  const int longer = std::max(image.width, image.height);
  if (longer <= side) return image;
  const auto shrunk = [&](int length) { return std::max(length * side / longer, 1); };
  return stretch(image, image.whole(), shrunk(image.width), shrunk(image.height),
                 Filter::kBilinear);
}

}  // namespace

MistakeGallery::MistakeGallery(const Task& task, const EvalOutputs& outputs) {
  std::multimap<double, std::pair<int64_t, Mistake>, std::greater<>> worst;
  for (const int64_t sample : outputs.valid) {
    const std::optional<Mistake> mistake = task.find_mistake(outputs, sample);
    if (!mistake || std::isnan(mistake->size)) continue;
    worst.emplace(mistake->size, std::pair(sample, *mistake));
    if (worst.size() > kMistakesShown) worst.erase(std::prev(worst.end()));
  }
  for (const auto& entry : worst) {
    const auto& [sample, mistake] = entry.second;
    try {
      Image image = thumbnail(picture_of(outputs.data.image(sample)), mistake.draw ? 256 : 112);
      if (mistake.draw) image = mistake.draw(std::move(image));
      pictures_.push_back({.name = outputs.data.sample_name(sample),
                           .caption = mistake.caption,
                           .image = std::move(image)});
    } catch (const Error&) {
      continue;  // It was read a moment ago, and the run can do without its picture.
    }
  }
}

Json MistakeGallery::to_json() const {
  Json all = Json::array();
  for (const auto& [name, caption, image] : pictures_) {
    const std::string png = encode_png(image);
    all.push_back({{"name", name},
                   {"caption", caption},
                   {"png", YAML::EncodeBase64(reinterpret_cast<const unsigned char*>(png.data()),
                                              png.size())}});
  }
  return all;
}

Image MistakeGallery::grid() const {
  const Image& first = pictures_.front().image;
  const Size size = fit_within(first.size(), {.width = std::min(first.size().longer(), 224),
                                              .height = std::min(first.size().longer(), 112)});
  std::vector<Image> squares;
  squares.reserve(pictures_.size());
  for (const Picture& one : pictures_) {
    squares.push_back(
        stretch(one.image, one.image.whole(), size.width, size.height, Filter::kBilinear));
  }
  return make_image_grid(squares, 6);
}

}  // namespace cairn
