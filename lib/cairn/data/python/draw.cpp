#include "cairn/data/python/draw.h"

#include <ATen/ops/arange.h>

#include <algorithm>
#include <cmath>

#include "cairn/core/hash.h"
#include "cairn/device/tensors.h"
#include "cairn/formats/raster.h"

namespace cairn {
namespace {

std::span<const char> bytes_of_row(const at::Tensor& batch, int64_t row) {
  const size_t length = batch.nbytes() / static_cast<size_t>(batch.size(0));
  return bytes_of(batch).subspan(static_cast<size_t>(row) * length, length);
}

Mask read_mask(const at::Tensor& numbers, const std::vector<int64_t>& class_of, const Dataset& data,
               int64_t index) {
  Mask mask(
      {.width = static_cast<int>(numbers.size(2)), .height = static_cast<int>(numbers.size(1))});
  const auto* number = numbers.const_data_ptr<int16_t>();
  for (int16_t& label : mask.classes) {
    if (*number >= 0 && *number < std::ssize(class_of)) {
      label = static_cast<int16_t>(class_of[static_cast<size_t>(*number)]);
    } else if (*number >= 0 && *number != UINT8_MAX) {
      refuse(data.sample_origin(index), " has ", *number,
             " in its mask, but the classes are numbered from 0 to ", std::ssize(class_of) - 1);
    }
    ++number;
  }
  return mask;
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
  if (field.kind == Field::Kind::kMask) {
    return read_mask(contents_.masks.at(row), class_of_, *this, index);
  }
  if (field.has_classes() || field.kind == Field::Kind::kNumbers) {
    return read_target(contents_.targets.at(row), class_of_, source_, contents_.indices.at(row));
  }
  if (find_field(Field::Kind::kImage) == nullptr) return bytes_of_row(batch_of(field.name), index);
  const auto [batch, place] = find_image(index);
  if (batch.is_floating_point() != field.prepared.has_value()) {
    refuse(sample_origin(index), " has an image of ", field.prepared ? "bytes" : "floats",
           ", unlike the first");
  }
  if (!field.prepared) {
    Image image(batch.size(2), batch.size(1));
    std::memcpy(image.pixels.data(), bytes_of_row(batch, place).data(), image.pixels.size());
    if (!contents_.channels) return image;
    return decode_file(sample_origin(index),
                       [&] { return to_levels(std::move(image), contents_.channels.value()); });
  }
  Image image = levels_of(batch[place]);
  const auto [size, channels] = *field.prepared;
  if (image.channels != channels ||
      (image.size() != size && find_field(Field::Kind::kMask) == nullptr)) {
    refuse(sample_origin(index), " has an image of ", batch.size(1), " x ", batch.size(2), " x ",
           batch.size(3),
           " floats, but such images must have one size; resize them, or use task: custom");
  }
  return image;
}

std::string Draw::fingerprint() const {
  Hasher hasher;
  hasher.add(json_text(contents_.targets));
  for (const at::Tensor& tensor : contents_.tensors) {
    hasher.add(cat(tensor.sizes()));
    hasher.add(text_of(tensor));
  }
  for (const at::Tensor& mask : contents_.masks) hasher.add(text_of(mask));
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
  for (const at::Tensor& mask : contents_.masks) hasher.add(text_of(mask));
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
  if (data.find_field(Field::Kind::kNumbers) != nullptr) {
    std::vector<float> values;
    for (const Json& value : target) values.push_back(value.is_null() ? NAN : value.get<float>());
    if (values.size() == data.classes().size()) return values;
    refuse(data.sample_origin(index), " has ", counted(std::ssize(values), "target"),
           ", but must have ", data.classes().size());
  }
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

Image levels_of(const at::Tensor& planes) {
  Image image(planes.size(2), planes.size(1), planes.size(0));
  image.is_prepared = true;
  const int64_t area = image.size().area();
  const at::Tensor ordered = planes.contiguous();
  const auto* const values = ordered.const_data_ptr<float>();
  auto next = image.levels.begin();
  for (int64_t pixel = 0; pixel < area; ++pixel) {
    for (int64_t channel = 0; channel < image.channels; ++channel) {
      *next++ = values[channel * area + pixel];
    }
  }
  return image;
}

}  // namespace cairn
