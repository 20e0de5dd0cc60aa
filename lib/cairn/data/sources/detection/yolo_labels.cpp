#include <algorithm>
#include <cmath>

#include "cairn/core/text_file.h"
#include "cairn/data/sources/detection/label_files.h"

namespace cairn {
namespace {

/// Left, top, right and bottom, from a centre and a size or from the corners of an outline.
std::array<double, 4> edges_from(const std::vector<double>& numbers) {
  if (numbers.size() == 4) {
    return {numbers[0] - numbers[2] / 2, numbers[1] - numbers[3] / 2, numbers[0] + numbers[2] / 2,
            numbers[1] + numbers[3] / 2};
  }
  std::array edges{numbers[0], numbers[1], numbers[0], numbers[1]};
  for (size_t i = 0; i < numbers.size(); ++i) {
    edges.at(i % 2) = std::min(edges.at(i % 2), numbers[i]);
    edges.at(2 + i % 2) = std::max(edges.at(2 + i % 2), numbers[i]);
  }
  return edges;
}

/// A keypoint's third number says whether it is visible, and is 2 if so. No outline has that.
bool has_visibility_flags(const std::vector<double>& numbers) {
  constexpr size_t kFirstFlag = 7;
  if (numbers.size() % 3 != 2) return false;
  bool is_any_visible = false;
  for (size_t i = kFirstFlag; i < numbers.size(); i += 3) {
    is_any_visible = is_any_visible || numbers[i] == 2;
  }
  return is_any_visible;
}

/// Leaves the class and the numbers of a box or an outline.
void drop_keypoints(std::vector<double>& numbers, const ClassFile& classes,
                    const std::string& place) {
  const size_t wanted = 5 + classes.keypoint_numbers.value_or(0);
  if (classes.keypoint_numbers && numbers.size() != wanted) {
    refuse(place, ": this line has ", counted(std::ssize(numbers), "number"),
           ", but a class, a box and the keypoints of kpt_shape are ", wanted);
  }
  if (classes.keypoint_numbers || has_visibility_flags(numbers)) numbers.resize(5);
}

}  // namespace

void read_yolo_labels(const DatasetSource& source, const ClassFile& classes, ImageLabels& labels) {
  const ClassList& names = classes.names;
  labels.in_pixels = false;
  const std::string text = read_text_file(source.files, labels.file, kMaxLabelFileBytes,
                                          data_encoding(source.config.data.encoding));
  for_each_line(text, [&](std::string_view line, int64_t line_number) {
    const std::string place = cat(":", line_number);
    std::vector<double> numbers;
    while (!line.empty()) {
      const std::string_view word = line.substr(0, line.find_first_of(" \t"));
      const auto number = parse_real(word);
      if (!number) {
        refuse(labels.file, place, ": ", in_quotes(word.substr(0, 40)), " is not a number");
      }
      numbers.push_back(*number);
      line = trimmed(line.substr(word.size()));
    }
    if (numbers.size() > 5) drop_keypoints(numbers, classes, labels.file.string() + place);
    if (numbers.size() < 5 || numbers.size() % 2 == 0) {
      refuse(labels.file, place, ": this line has ", counted(std::ssize(numbers), "number"),
             ", but needs 5: the class, the centre's x and y, the width and the height");
    }
    const double number = numbers.front();
    const int64_t count = names.empty() ? kMaxNumberedClasses : std::ssize(names);
    if (number < 0 || number >= static_cast<double>(count) || number != std::floor(number)) {
      refuse(labels.file, place, ": the class is ", number,
             ", but must be a whole number from 0 to ", count - 1);
    }
    const auto index = static_cast<size_t>(number);
    numbers.erase(numbers.begin());
    labels.objects.push_back({.name = names.empty() ? cat(index) : names[index],
                              .edges = edges_from(numbers),
                              .outline_numbers = numbers.size() > 4 ? numbers.size() : 0,
                              .place = place});
  });
}

}  // namespace cairn
