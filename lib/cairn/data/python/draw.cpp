#include "cairn/data/python/draw.h"

#include <ATen/ops/arange.h>

#include <algorithm>
#include <cmath>

#include "cairn/core/hash.h"
#include "cairn/device/tensors.h"

namespace cairn {
namespace {

std::span<const char> bytes_of_row(const at::Tensor& batch, int64_t row) {
  const size_t length = batch.nbytes() / static_cast<size_t>(batch.size(0));
  return bytes_of(batch).subspan(static_cast<size_t>(row) * length, length);
}

std::string_view text_of(const at::Tensor& tensor) {
  return {bytes_of(tensor).data(), tensor.nbytes()};
}

}  // namespace

Draw::Draw(const Dataset& source, const std::vector<int64_t>& class_of, Contents contents)
    : Dataset(source.fields()),
      source_(source),
      class_of_(class_of),
      contents_(std::move(contents)) {}

const at::Tensor& Draw::batch_of(std::string_view name) const {
  return contents_.tensors.at(static_cast<size_t>(find_field(name) - fields().data()));
}

std::pair<const at::Tensor&, int64_t> Draw::find_image(int64_t index) const {
  const bool are_alike = contents_.tensors.size() == 1;
  return {contents_.tensors.at(are_alike ? 0 : static_cast<size_t>(index)), are_alike ? index : 0};
}

FieldValue Draw::read(int64_t index, const Field& field) const {
  const auto row = static_cast<size_t>(index);
  if (field.has_classes()) {
    return read_target(contents_.targets.at(row), class_of_, source_, contents_.indices.at(row));
  }
  if (find_field(Field::Kind::kImage) == nullptr) return bytes_of_row(batch_of(field.name), index);
  const auto [batch, place] = find_image(index);
  const Field* const prepared = find_field(kPreparedField);
  if (batch.is_floating_point() != (prepared != nullptr)) {
    refuse(sample_origin(index), " has an image of ", prepared == nullptr ? "floats" : "bytes",
           ", unlike the first");
  }
  if (prepared == nullptr) {
    Image image(batch.size(2), batch.size(1));
    std::memcpy(image.pixels.data(), bytes_of_row(batch, place).data(), image.pixels.size());
    return image;
  }
  if (batch.size(2) != prepared->side || batch.size(3) != prepared->side) {
    refuse(
        sample_origin(index), " has an image of ", batch.size(2), " x ", batch.size(3),
        " floats, but such images must be squares of one size; resize them, or use task: custom");
  }
  if (field.kind == Field::Kind::kImage) return picture_of(batch[place]);
  return bytes_of_row(batch, place);
}

std::string Draw::fingerprint() const {
  Hasher hasher;
  hasher.add(json_text(contents_.targets));
  for (const at::Tensor& tensor : contents_.tensors) {
    hasher.add(cat(tensor.sizes()));
    hasher.add(text_of(tensor));
  }
  return hasher.hex();
}

std::string Draw::coarse_fingerprint() const {
  constexpr double kSteps = 1000;
  Hasher hasher;
  hasher.add(json_text(contents_.targets));
  for (const at::Tensor& tensor : contents_.tensors) {
    hasher.add(cat(tensor.sizes()));
    if (!tensor.is_floating_point()) {
      hasher.add(text_of(tensor));
      continue;
    }
    // The length of the values as a vector, and their direction along one that has no pattern.
    const at::Tensor values = tensor.flatten().to(at::kDouble).nan_to_num(0, 0, 0);
    const double length = values.norm().item<double>() + 1e-30;
    const at::Tensor direction = at::arange(values.numel(), at::kDouble).square_().cos_();
    hasher.add_number(std::llround(kSteps * std::log(length)));
    hasher.add_number(std::llround(kSteps * values.dot(direction).item<double>() / length));
  }
  return hasher.hex();
}

std::string Draw::sample_origin(int64_t index) const {
  return source_.sample_origin(contents_.indices.at(static_cast<size_t>(index)));
}

FieldValue read_target(const Json& target, const std::vector<int64_t>& class_of,
                       const Dataset& data, int64_t index) {
  const auto class_for = [&](size_t number) {
    if (number < class_of.size()) return class_of[number];
    refuse(data.sample_origin(index), " has the label ", number,
           ", but the classes are numbered from 0 to ", std::ssize(class_of) - 1,
           "; give the training data a list of them as `classes`");
  };
  if (data.find_field(Field::Kind::kClass) != nullptr) {
    return target.is_null() ? 0 : class_for(target);
  }
  if (data.find_field(Field::Kind::kClasses) != nullptr) {
    if (!target.is_null() && target.size() != class_of.size()) {
      refuse(data.sample_origin(index), " has ", counted(std::ssize(target), "label"),
             ", but must have a 0 or a 1 for each of the ", class_of.size(), " classes");
    }
    std::vector<int64_t> labels;
    for (size_t number = 0; number < target.size(); ++number) {
      if (target[number] == 1) labels.push_back(class_for(number));
    }
    return labels;
  }
  std::vector<Box> boxes;
  for (const Json& box : target) {
    boxes.push_back({.left = box.at(0),
                     .top = box.at(1),
                     .right = box.at(2),
                     .bottom = box.at(3),
                     .label = static_cast<int32_t>(class_for(box.at(4))),
                     .is_ignored = box.at(5) != 0});
  }
  return boxes;
}

Image picture_of(const at::Tensor& channels) {
  const at::Tensor values = channels.to(at::kFloat).nan_to_num(0, 0, 0);
  const at::Tensor raised = values.sub(values.min());
  const at::Tensor levels =
      raised.mul(255).div(raised.max().clamp_min(1e-30)).round().to(at::kByte);
  const at::Tensor rgb = levels.expand({Image::kChannels, -1, -1}).permute({1, 2, 0}).contiguous();
  Image image(rgb.size(1), rgb.size(0));
  std::memcpy(image.pixels.data(), rgb.const_data_ptr(), image.pixels.size());
  return image;
}

}  // namespace cairn
