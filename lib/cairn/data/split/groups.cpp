#include "cairn/data/split/groups.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <set>
#include <unordered_map>

#include "cairn/core/hash.h"
#include "cairn/core/log.h"
#include "cairn/data/bad_images.h"
#include "cairn/data/sources/image_listing.h"
#include "cairn/image/drawing.h"
#include "cairn/image/resize.h"

namespace cairn {
namespace {

constexpr const char* kDecimalDigits = "0123456789";

uint32_t key_of(std::string_view text) {
  return static_cast<uint32_t>(hash_number(text));
}

/// Returns the name without its extensions, as it is both before and after `cairn data pack`.
std::string plain_name(const Dataset& data, int64_t index) {
  static const std::set<std::string> kEndings{"",    "jpg",  "jpeg", "jpe", "jfif",
                                              "png", "webp", "bmp",  "tif", "tiff"};
  std::string name = data.sample_name(index);
  std::ranges::replace(name, '.', '_');
  for (size_t end = name.rfind('_');
       end != std::string::npos && kEndings.contains(lowercase(name.substr(end + 1)));
       end = name.rfind('_')) {
    name.erase(end);
  }
  return name;
}

/// Returns the length of the original's name within that of an augmented version, such as
/// Roboflow's NAME_rf_HASH or NAME_aug3. It is the whole length for any other name.
size_t length_of_original(const std::string& name) {
  static const std::set<std::string> kMarks{"aug",    "augment", "augmented", "flip",    "flipped",
                                            "hflip",  "vflip",   "fliplr",    "fliptb",  "flipud",
                                            "rotate", "rotated", "mirror",    "mirrored"};
  const size_t file = name.rfind('/') + 1;
  if (const size_t roboflow = name.rfind("_rf_");
      roboflow != std::string::npos && roboflow > file && name.size() - roboflow > 12) {
    return roboflow;
  }
  const size_t digit = name.find_first_of(kDecimalDigits, file);
  for (size_t at = name.find_first_of("_- ", digit); at != std::string::npos;
       at = name.find_first_of("_- ", at + 1)) {
    const size_t end = std::min(name.find_first_of("0123456789_- ", at + 1), name.size());
    const std::string word = lowercase(name.substr(at + 1, end - at - 1));
    // "rot" is also a disease of plants, and "aug" a month.
    const bool is_mark =
        kMarks.contains(word) || (word == "rot" && end < name.size() &&
                                  std::isdigit(static_cast<unsigned char>(name[end])) != 0);
    const auto digits = std::count_if(name.begin() + static_cast<ptrdiff_t>(end), name.end(),
                                      [](unsigned char one) { return std::isdigit(one) != 0; });
    if (is_mark && digits <= 3) return at;
  }
  return name.size();
}

/// Gives augmented versions the key of the first of them or of their original.
void join_versions(const Dataset& data, Groups& groups) {
  std::vector<uint64_t> originals;
  std::unordered_map<uint64_t, std::optional<uint32_t>> families;
  for (int64_t index = 0; index < data.size(); ++index) {
    const std::string name = plain_name(data, index);
    const size_t length = length_of_original(name);
    originals.push_back(hash_number(name.substr(0, length)));
    if (length < name.size()) families.try_emplace(originals.back());
  }
  for (size_t index = 0; index < groups.size(); ++index) {
    const auto family = families.find(originals[index]);
    if (family == families.end()) continue;
    groups[index] = family->second.value_or(groups[index]);
    family->second = groups[index];
  }
}

/// A sample's place in its series or its folder.
struct Frame {
  uint32_t series = 0;
  int64_t number = 0;
  int64_t index = 0;
  auto operator<=>(const Frame&) const = default;
};

Frame frame_of(const Dataset& data, int64_t index, bool by_folder) {
  std::string name = plain_name(data, index);
  name.erase(length_of_original(name));
  const size_t number = name.find_last_not_of(kDecimalDigits) + 1;
  const size_t shared = by_folder ? name.rfind('/') + 1 : number;
  return {.series = key_of(name.substr(0, shared)),
          .number = parse_integer(name.substr(number)).value_or(0),
          .index = index};
}

/// A copy joins the group of its twin, if either is alone. Larger groups stay apart, since one
/// blank picture could otherwise join them all.
void join_copies(const std::vector<int64_t>& first_copies, Groups& groups) {
  std::unordered_map<uint32_t, int64_t> sizes;
  for (const uint32_t group : groups) ++sizes[group];
  for (const bool moves_first : {true, false}) {
    for (size_t index = 0; index < first_copies.size(); ++index) {
      uint32_t& own = groups[index];
      uint32_t& first = groups[static_cast<size_t>(first_copies[index])];
      if (moves_first && sizes[first] == 1 && sizes[own] > 1) first = own;
      if (!moves_first && sizes[own] == 1) own = first;
    }
  }
}

/// Returns the mean difference of two small versions of the images, in levels.
double image_distance(const Dataset& data, int64_t one, int64_t other) {
  constexpr int kSide = 16;
  const auto small = [&data](int64_t index) {
    const Image image = picture_of(data.image(index));
    return stretch(image, {.left = 0, .top = 0, .width = image.width, .height = image.height},
                   kSide, kSide, Filter::kBilinear)
        .pixels;
  };
  const std::vector<uint8_t> levels = small(one);
  const auto difference = [](int left, int right) { return std::abs(left - right); };
  return std::inner_product(levels.begin(), levels.end(), small(other).begin(), 0.0, std::plus(),
                            difference) /
         static_cast<double>(levels.size());
}

/// Returns a sample of the same class that is far from that frame, and of another series if
/// possible.
int64_t stranger_to(const Dataset& data, const std::vector<Frame>& frames, size_t place) {
  const bool has_class = data.find_field(Field::Kind::kClass) != nullptr;
  const Frame& frame = frames[place];
  Frame farthest = frame;
  for (size_t step = 0; step < frames.size(); ++step) {
    const Frame& other = frames[(place + frames.size() / 2 + step) % frames.size()];
    if (has_class && data.label(other.index) != data.label(frame.index)) continue;
    if (other.series != frame.series) return other.index;
    if (std::abs(other.number - frame.number) > std::abs(farthest.number - frame.number)) {
      farthest = other;
    }
  }
  return farthest.index;
}

/// Whether neighbours in a series are much more alike than other images of their class.
bool has_videos(const Dataset& data, const std::vector<Frame>& frames, const Groups& known) {
  constexpr size_t kTrials = 24;
  constexpr double kNearlyEqual = 0.35;
  constexpr double kLeastContrast = 2;
  std::vector<size_t> pairs;
  for (size_t i = 1; i < frames.size(); ++i) {
    const bool are_joined = known[static_cast<size_t>(frames[i].index)] ==
                            known[static_cast<size_t>(frames[i - 1].index)];
    if (frames[i].series == frames[i - 1].series && !are_joined) pairs.push_back(i);
  }
  const size_t trials = std::min(pairs.size(), kTrials);
  size_t alike = 0;
  for (size_t trial = 0; trial < trials; ++trial) {
    const size_t place = pairs[trial * pairs.size() / trials];
    try {
      const double near = image_distance(data, frames[place].index, frames[place - 1].index);
      const double far =
          image_distance(data, frames[place].index, stranger_to(data, frames, place));
      if (near > 0 && far > kLeastContrast && near < kNearlyEqual * far) ++alike;
    } catch (const BadImage&) {
      continue;  // Training deals with it as data.bad_images says.
    }
  }
  return alike >= 3 && 3 * alike >= trials;
}

Groups own_groups(const Dataset& data) {
  Groups groups(static_cast<size_t>(data.size()));
  for (int64_t index = 0; uint32_t& group : groups) group = data.split_key(index++);
  return groups;
}

}  // namespace

Groups find_groups(const Dataset& data, const Config& config,
                   const std::vector<int64_t>& first_copies) {
  const std::string rule = config.data.split_by.value();
  Groups groups = own_groups(data);
  if (rule == "position") std::iota(groups.begin(), groups.end(), 0);
  if (rule == "position" || rule == "name") return groups;
  const bool has_groups = data.find_field(kGroupField) != nullptr;
  if (rule == "group") join_versions(data, groups);
  for (int64_t index = 0; index < data.size(); ++index) {
    const std::string given =
        has_groups ? std::get<std::string>(data.value(index, kGroupField)) : "";
    uint32_t& group = groups[static_cast<size_t>(index)];
    if (!given.empty()) {
      group = key_of(given);
    } else if (rule != "group") {
      group = frame_of(data, index, rule == "folder").series;
    }
  }
  join_copies(first_copies, groups);
  return groups;
}

std::string choose_grouping(const Dataset& data, const Config& config) {
  if (!data.has_image_stamps() || data.find_field(kGroupField) != nullptr) return "group";
  Groups known = own_groups(data);
  join_versions(data, known);
  const bool has_class = data.find_field(Field::Kind::kClass) != nullptr;
  const size_t enough = 2 * std::max<size_t>(has_class ? data.classes().size() : 0, 2);
  for (const std::string rule : {"series", "folder"}) {
    std::vector<Frame> frames;
    std::set<uint32_t> series;
    for (int64_t index = 0; index < data.size(); ++index) {
      series.insert(frames.emplace_back(frame_of(data, index, rule == "folder")).series);
    }
    std::ranges::sort(frames);
    if ((rule == "folder" && series.size() < enough) || !has_videos(data, frames, known)) continue;
    if (series.size() < enough) {
      config.refuse_key(
          "data.val_split",
          "would score frames of videos that it trains on, since neighbouring files are nearly "
          "equal, ",
          "and their names show only ", counted(std::ssize(series), "video"),
          "; set data.val or data.group_column, or data.split_by to group if that is meant");
    }
    log::info("split: neighbouring files are nearly equal, so each of the ", series.size(),
              rule == "series" ? " numbered series" : " folders", " stays on one side");
    return rule;
  }
  return "group";
}

}  // namespace cairn
