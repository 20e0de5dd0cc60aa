#include "cairn/image/colour.h"

#include <algorithm>
#include <array>
#include <numeric>

#include <cmath>
#include "cairn/core/vectorised.h"

namespace cairn {
namespace {

using LevelTable = std::array<uint8_t, 256>;
using Histogram = std::array<int, 256>;
template <class T>
using ByChannel = std::array<T, Image::kChannels>;

void apply_tables(Image& image, const ByChannel<LevelTable>& tables) {
  const uint8_t* const end = image.pixels.data() + image.pixels.size();
  for (uint8_t* pixel = image.pixels.data(); pixel < end; pixel += Image::kChannels) {
    for (size_t c = 0; c < Image::kChannels; ++c) pixel[c] = tables[c][pixel[c]];
  }
}

LevelTable tabulate(const std::function<int(int)>& new_level) {
  LevelTable table{};
  int level = 0;
  for (uint8_t& entry : table) entry = static_cast<uint8_t>(std::clamp(new_level(level++), 0, 255));
  return table;
}

void map_by_histogram(Image& image,
                      LevelTable (*table_for)(const Histogram&, int lowest, int highest)) {
  ByChannel<Histogram> counts{};
  for (size_t i = 0; i < image.pixels.size(); i += Image::kChannels) {
    for (size_t c = 0; c < Image::kChannels; ++c) ++counts[c][image.pixels[i + c]];
  }
  ByChannel<LevelTable> tables{};
  for (size_t c = 0; c < Image::kChannels; ++c) {
    int lowest = 0;
    int highest = 255;
    while (counts[c][static_cast<size_t>(lowest)] == 0) ++lowest;
    while (counts[c][static_cast<size_t>(highest)] == 0) --highest;
    tables[c] =
        lowest == highest ? tabulate(std::identity()) : table_for(counts[c], lowest, highest);
  }
  apply_tables(image, tables);
}

/// ITU-R 601, in sixteen bits.
int grey_of(const uint8_t* pixel) {
  return static_cast<int>((pixel[0] * 19595U + pixel[1] * 38470U + pixel[2] * 7471U + 0x8000U) >>
                          16U);
}

int blend_level(int plain, int level, float factor) {
  return std::clamp(
      static_cast<int>(static_cast<float>(plain) + factor * static_cast<float>(level - plain)), 0,
      255);
}

CAIRN_VECTORISED void blend_towards(const Image& plain, Image& image, float factor) {
  const uint8_t* __restrict from = plain.pixels.data();
  uint8_t* __restrict levels = image.pixels.data();
  const size_t count = image.pixels.size();
  for (size_t i = 0; i < count; ++i) {
    levels[i] = static_cast<uint8_t>(blend_level(from[i], levels[i], factor));
  }
}

/// The centre counts five times and its neighbours once. The border stays.
CAIRN_VECTORISED Image smoothed(const Image& image) {
  Image smooth = image;
  const auto down = static_cast<ptrdiff_t>(image.row_bytes());
  constexpr ptrdiff_t kAcross = Image::kChannels;
  for (int y = 1; y + 1 < image.height; ++y) {
    const uint8_t* __restrict in = image.row(y);
    uint8_t* __restrict out = smooth.row(y);
    for (ptrdiff_t i = kAcross; i < down - kAcross; ++i) {
      const auto column = [&](ptrdiff_t at) { return in[at - down] + in[at] + in[at + down]; };
      out[i] = static_cast<uint8_t>(
          (column(i - kAcross) + column(i) + column(i + kAcross) + 4 * in[i] + 6) / 13);
    }
  }
  return smooth;
}

/// Moves each level away from the mean of the `run` levels among which it lies, or from 0.
void spread_levels(Image& image, ptrdiff_t run, double factor) {
  const ptrdiff_t step = run > 0 ? run : std::ssize(image.levels);
  for (auto first = image.levels.begin(); first != image.levels.end(); first += step) {
    const double mean =
        run > 0 ? std::accumulate(first, first + run, 0.0) / static_cast<double>(run) : 0;
    std::transform(first, first + step, first, [=](double level) {
      return static_cast<float>(mean + factor * (level - mean));
    });
  }
}

template <class Level>
void turn_hues(std::vector<Level>& levels, float sixths) {
  for (size_t at = 0; at < levels.size(); at += Image::kChannels) {
    const auto [red, green, blue] =
        std::array{static_cast<float>(levels[at]), static_cast<float>(levels[at + 1]),
                   static_cast<float>(levels[at + 2])};
    const float most = std::max({red, green, blue});
    const float range = most - std::min({red, green, blue});
    if (range == 0) continue;
    float hue = 4 + (red - green) / range;
    if (most == green) hue = 2 + (blue - red) / range;
    if (most == red) hue = (green - blue) / range;
    for (size_t c = 0; c < Image::kChannels; ++c) {
      const float place = std::fmod(hue + sixths + static_cast<float>(17 - 2 * c), 6.0F);
      const float level = most - range * std::clamp(std::min(place, 4 - place), 0.0F, 1.0F);
      levels[at + c] = static_cast<Level>(std::is_integral_v<Level> ? level + 0.5F : level);
    }
  }
}

}  // namespace

void shift_hue(Image& image, double share) {
  turn_hues(image.pixels, static_cast<float>(6 * share));
  turn_hues(image.levels, static_cast<float>(6 * share));
}

void map_levels(Image& image, const std::function<int(int)>& new_level) {
  const LevelTable table = tabulate(new_level);
  apply_tables(image, {table, table, table});
}

void auto_contrast(Image& image) {
  map_by_histogram(image, [](const Histogram& /*counts*/, int lowest, int highest) {
    const double scale = 255.0 / (highest - lowest);
    return tabulate([=](int level) { return static_cast<int>(level * scale - lowest * scale); });
  });
}

void equalize(Image& image) {
  map_by_histogram(image, [](const Histogram& counts, int /*lowest*/, int highest) {
    const int step = std::accumulate(counts.begin(), counts.begin() + highest, 0) / 255;
    Histogram below{};
    std::exclusive_scan(counts.begin(), counts.end(), below.begin(), step / 2);
    return tabulate(
        [&](int level) { return step == 0 ? level : below.at(static_cast<size_t>(level)) / step; });
  });
}

void adjust_brightness(Image& image, double factor) {
  map_levels(image,
             [factor](int level) { return blend_level(0, level, static_cast<float>(factor)); });
}

void adjust_contrast(Image& image, double factor) {
  int64_t total = 0;
  for (size_t i = 0; i < image.pixels.size(); i += Image::kChannels) {
    total += grey_of(&image.pixels[i]);
  }
  const int64_t count = int64_t{image.width} * image.height;
  const auto mean = static_cast<int>((2 * total + count) / (2 * count));
  map_levels(image,
             [=](int level) { return blend_level(mean, level, static_cast<float>(factor)); });
}

void adjust_saturation(Image& image, double factor) {
  Image grey = image;
  for (size_t i = 0; i < grey.pixels.size(); i += Image::kChannels) {
    std::fill_n(&grey.pixels[i], Image::kChannels, static_cast<uint8_t>(grey_of(&image.pixels[i])));
  }
  blend_towards(grey, image, static_cast<float>(factor));
}

void adjust_sharpness(Image& image, double factor) {
  blend_towards(smoothed(image), image, static_cast<float>(factor));
}

void jitter_colours(Image& image, double strength, Random& random) {
  if (image.has_levels()) {
    for (const ptrdiff_t run :
         {ptrdiff_t{0}, std::ssize(image.levels), ptrdiff_t{image.channels}}) {
      spread_levels(image, run, random.uniform(1 - strength, 1 + strength));
    }
    return;
  }
  std::vector changes{adjust_brightness, adjust_contrast, adjust_saturation};
  while (!changes.empty()) {
    const auto change = changes.begin() + random.below(static_cast<int>(changes.size()));
    (*change)(image, random.uniform(1 - strength, 1 + strength));
    changes.erase(change);
  }
}

std::vector<uint8_t> grey_levels(const Image& image) {
  std::vector<uint8_t> levels(image.pixels.size() / Image::kChannels);
  const uint8_t* pixel = image.pixels.data();
  for (uint8_t& level : levels) {
    level = static_cast<uint8_t>(grey_of(pixel));
    pixel += Image::kChannels;
  }
  return levels;
}

}  // namespace cairn
