#pragma once

#include <map>

#include "cairn/config/config.h"
#include "cairn/formats/raster.h"

// From the values in a mask's file to classes.
namespace cairn {

/// What a pixel of a mask may stand for. Grey is both a number and a colour, and so is an entry of
/// a palette.
struct MaskValue {
  static constexpr int32_t kNone = INT32_MIN;

  /// Reads a number, or a colour as "#ff0000" or "255, 0, 0".
  static std::optional<MaskValue> parse(const std::string& text);
  /// Returns the number, or else the colour, in the form that `parse` reads.
  std::string text() const;
  std::string colour_text() const;
  auto operator<=>(const MaskValue&) const = default;

  int32_t number = kNone;
  int32_t colour = kNone;  ///< As 0xRRGGBB.
};

/// The pixels of a mask's file.
class MaskFile {
 public:
  /// It throws `BadLabels`, which names `origin`, for a file that can be no mask.
  MaskFile(std::string_view bytes, std::string origin);

  Size size() const { return raster_.values.size(); }
  const std::string& origin() const { return origin_; }
  bool has_palette() const { return !raster_.palette.empty(); }
  /// Calls `use` with each run of equal pixels and its length, row after row.
  void for_each_run(const std::function<void(MaskValue, int64_t)>& use) const;

 private:
  MaskValue value_at(const float* pixel) const;

  std::string origin_;
  Raster raster_;
  bool has_grey_palette_ = false;
};

/// The meaning that `data.mask_values` and `data.ignore_values` give to values.
class MaskCoding {
 public:
  MaskCoding(const Config& config, int64_t classes);

  /// It throws `BadLabels` for a value that is no class, and is not ignored.
  Mask decode(const MaskFile& file) const;

 private:
  void add(const Config& config, const char* key, const std::string& text, int16_t label);
  std::optional<int16_t> find(MaskValue value) const;

  std::map<MaskValue, int16_t> labels_;  ///< Each key has a number or a colour, but not both.
  std::string classes_;                  ///< In words, for errors.
  bool ignores_others_ = false;
  bool ignores_usual_;
};

}  // namespace cairn
