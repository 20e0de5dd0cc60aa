#include <algorithm>

#include <cmath>
#include "cairn/core/hash.h"
#include "cairn/core/host.h"
#include "cairn/data/audit/audit.h"
#include "cairn/data/split/copies.h"
#include "cairn/launch/watchdog.h"

namespace cairn {

std::ostream& operator<<(std::ostream& out, const SamplePlace& sample) {
  return out << sample.data->sample_origin(sample.index);
}

uint64_t hash_of_pixels(const Image& image) {
  return hash_number(image.bytes()) + static_cast<uint64_t>(image.width);
}

void PictureAudit::see(int64_t sample, const Image& image) {
  const std::string_view bytes = image.bytes();
  if (bytes.empty()) return;
  const bool is_blank = bytes.starts_with(bytes.substr(static_cast<size_t>(image.pixel_bytes())));
  const int brightest =
      image.has_levels() ? static_cast<int>(std::lround(
                               UINT8_MAX * std::clamp(std::ranges::max(image.levels), 0.0F, 1.0F)))
                         : std::ranges::max(image.pixels);
  const uint64_t hash = hash_of_pixels(image);
  const std::scoped_lock lock(mutex_);
  hashes_.push_back({.hash = hash, .sample = sample});
  if (is_blank) blank_.push_back(sample);
  if (image.has_lost_band) banded_.push_back(sample);
  if (image.was_deep) {
    deep_.push_back(sample);
    brightest_deep_ = std::max(brightest_deep_, brightest);
  }
  brightest_ = std::max(brightest_, brightest);
}

std::vector<HashedSample> PictureAudit::finish() {
  constexpr int kTopOf14Bits = 64;
  constexpr int kNearlyBlack = 16;
  const auto among = [this](std::vector<int64_t> samples) {
    std::ranges::sort(samples);
    Findings found;
    for (const int64_t sample : samples) found.add(data_.at(sample));
    return found;
  };
  among(banded_).doubt(
      data_.is_under_way,
      "these images have a further channel, such as infrared, that this run would drop",
      "save them as grey or RGB, or give all images that channel and set data.channels");
  // Floats that are normalised to suit them are too dark only beside images of eight bits.
  const Config& config = data_.config;
  const bool has_own_scale = config.data.has_levels() && deep_.size() == hashes_.size() &&
                             (config.data.normalise == "measured" ||
                              (config.is_set("data.std") && !config.is_from_model("data.std")));
  if (!has_own_scale && !deep_.empty() && brightest_deep_ <= kTopOf14Bits) {
    among(deep_).doubt(
        data_.is_under_way || data_.config.data.white_level,
        cat("these images of more than 8 bits reach only level ", brightest_deep_, " of 255"),
        "set data.white_level to the value that stands for white, which is 4095 for 12 bits");
  } else if (!has_own_scale && !hashes_.empty() && brightest_ <= kNearlyBlack) {
    log::warn(data_.at(std::ranges::min(hashes_, {}, &HashedSample::sample).sample),
              " and the other images reach only level ", brightest_,
              " of 255; if they are masks or counts, scale them up");
  }
  among(blank_).warn("these images are all of one colour", "remove them, or save them again");
  return std::move(hashes_);
}

void audit_data(const AuditedData& data) {
  constexpr int64_t kSampled = 32;
  audit_labels(data);
  audit_files(data);
  std::vector datasets{data.train, data.val};
  std::erase(datasets, nullptr);
  const bool sees_all = is_quick_to_decode(datasets) && data.at(0).data->has_image_stamps();
  const int64_t count = sees_all ? data.size() : std::min(data.size(), kSampled);
  // Each image of a shard that is far from the last costs a whole block.
  const bool is_spread = !sees_all && data.at(0).data->blocks().empty();
  PictureAudit pictures(data);
  for_each_watched(count, usable_cores(), [&](int64_t number) {
    const int64_t sample = is_spread ? number * data.size() / count : number;
    const SamplePlace place = data.at(sample);
    data.bind_thread();
    try {
      pictures.see(sample, place.data->image(place.index));
    } catch (const std::exception&) {
      return;  // Training reports it, by the policy for bad images.
    }
  });
  audit_copies(data, pictures.finish());
}

}  // namespace cairn
