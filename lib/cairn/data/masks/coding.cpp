#include "cairn/data/masks/coding.h"

#include <cmath>
#include <iomanip>
#include <regex>

namespace cairn {
namespace {

constexpr int32_t kGreyStep = 0x010101;

}  // namespace

std::optional<MaskValue> MaskValue::parse(const std::string& text) {
  constexpr size_t kMaxLength = 30;
  static const std::regex kHex("#([0-9a-fA-F]{6})");
  static const std::regex kTriple(R"(\(?(\d{1,3})[ \t,;]+(\d{1,3})[ \t,;]+(\d{1,3})\)?)");
  if (const auto number = parse_integer(text); number && *number > kNone && *number <= INT32_MAX) {
    return MaskValue{.number = static_cast<int32_t>(*number)};
  }
  std::smatch parts;
  if (text.size() > kMaxLength) return std::nullopt;
  if (std::regex_match(text, parts, kHex)) {
    return MaskValue{.colour = std::stoi(parts[1], nullptr, 16)};
  }
  if (!std::regex_match(text, parts, kTriple)) return std::nullopt;
  MaskValue value{.colour = 0};
  for (size_t part = 1; part < parts.size(); ++part) {
    if (std::stoi(parts[part]) > UINT8_MAX) return std::nullopt;
    value.colour = 256 * value.colour + std::stoi(parts[part]);
  }
  return value;
}

std::string MaskValue::text() const {
  return number != kNone ? cat(number) : colour_text();
}

std::string MaskValue::colour_text() const {
  return cat('#', std::hex, std::setfill('0'), std::setw(6), colour);
}

MaskFile::MaskFile(std::string_view bytes, std::string origin) : origin_(std::move(origin)) {
  if (bytes.starts_with("\xff\xd8")) {
    throw BadLabels(origin_ + " is a JPEG, which invents values at edges; save masks as PNG");
  }
  try {
    raster_ = decode_raster(bytes);
  } catch (const Error& error) {
    throw BadLabels(origin_, error.what());
  }
  if (const int channels = raster_.values.channels - (raster_.has_alpha ? 1 : 0);
      channels != 1 && channels != Image::kChannels) {
    throw BadLabels(cat(origin_, " has ", channels,
                        " channels, but a mask has one number or one colour for each pixel"));
  }
  // Programs that shrink a grey PNG give it a palette, in an order of their own.
  const std::vector<uint32_t>& palette = raster_.palette;
  has_grey_palette_ =
      std::ranges::all_of(palette, [](uint32_t colour) { return colour % kGreyStep == 0; }) &&
      (palette.size() == 1 ||
       std::ranges::adjacent_find(palette, std::not_equal_to()) != palette.end());
}

MaskValue MaskFile::value_at(const float* pixel) const {
  constexpr float kLargest = 1 << 24;
  const bool has_colours = raster_.values.channels >= Image::kChannels;
  const bool is_grey = !has_colours || (pixel[0] == pixel[1] && pixel[0] == pixel[2]);
  int32_t colour = 0;
  for (int c = 0; c < Image::kChannels; ++c) {
    const float level = pixel[is_grey ? 0 : c];
    const bool is_byte = level >= 0 && level <= UINT8_MAX;
    if (level != std::floor(level) || std::abs(level) > kLargest || (!is_grey && !is_byte)) {
      throw BadLabels(cat(origin_, " has the value ", level,
                          ", but a mask has whole numbers or 8-bit colours"));
    }
    colour = is_byte ? 256 * colour + static_cast<int32_t>(level) : MaskValue::kNone;
  }
  if (!is_grey) return {.colour = colour};
  const auto number = static_cast<int32_t>(pixel[0]);
  if (number < 0 || number >= std::ssize(raster_.palette)) {
    return {.number = number, .colour = colour};
  }
  colour = static_cast<int32_t>(raster_.palette[static_cast<size_t>(number)]);
  return {.number = has_grey_palette_ ? colour / kGreyStep : number, .colour = colour};
}

void MaskFile::for_each_run(const std::function<void(MaskValue, int64_t)>& use) const {
  const ptrdiff_t step = raster_.values.channels;
  const float* const end = raster_.values.levels.data() + raster_.values.levels.size();
  for (const float* first = raster_.values.levels.data(); first != end;) {
    const float* next = first + step;
    while (next != end && std::equal(first, first + step, next)) next += step;
    use(value_at(first), (next - first) / step);
    first = next;
  }
}

MaskCoding::MaskCoding(const Config& config, int64_t classes)
    : ignores_usual_(!config.data.ignore_values) {
  const auto& values = config.data.mask_values;
  if (classes > Mask::kMostClasses) {
    refuse("masks may have up to ", Mask::kMostClasses, " classes, and not ", classes);
  }
  if (values && std::ssize(*values) != classes) {
    config.refuse_key("data.mask_values", "has ", counted(std::ssize(*values), "value"),
                      ", but there are ", counted(classes, "class", "classes"));
  }
  for (const std::string& text : config.data.ignore_values.value_or(std::vector<std::string>())) {
    if (text == "others") {
      ignores_others_ = true;
    } else {
      add(config, "data.ignore_values", text, Mask::kIgnored);
    }
  }
  for (int16_t label = 0; label < static_cast<int16_t>(classes); ++label) {
    if (values) {
      add(config, "data.mask_values", values->at(static_cast<size_t>(label)), label);
    } else {
      labels_.emplace(MaskValue{.number = label}, label);  // An ignored number stays so.
    }
  }
  classes_ = values ? join_some(*values) : cat("0 to ", classes - 1);
}

void MaskCoding::add(const Config& config, const char* key, const std::string& text,
                     int16_t label) {
  const std::optional<MaskValue> value = MaskValue::parse(text);
  if (!value) {
    config.refuse_key(key, "has ", in_quotes(text),
                      R"(, which is neither a number nor a colour such as "#ff0000")");
  }
  if (!labels_.emplace(*value, label).second) {
    config.refuse_key(key, "has ", text, ", which already stands for something else");
  }
}

std::optional<int16_t> MaskCoding::find(MaskValue value) const {
  for (const MaskValue key :
       {MaskValue{.colour = value.colour}, MaskValue{.number = value.number}}) {
    if (const auto found = labels_.find(key); found != labels_.end()) return found->second;
  }
  const bool is_usual =
      value.number == UINT8_MAX || (value.number < 0 && value.number != MaskValue::kNone);
  return ignores_others_ || (ignores_usual_ && is_usual) ? std::optional(Mask::kIgnored)
                                                         : std::nullopt;
}

Mask MaskCoding::decode(const MaskFile& file) const {
  Mask mask(file.size());
  auto out = mask.classes.begin();
  file.for_each_run([&](MaskValue value, int64_t length) {
    const std::optional<int16_t> label = find(value);
    if (!label) {
      throw BadLabels(
          cat(file.origin(), " has the value ", value.text(), ", but the classes are ", classes_));
    }
    out = std::fill_n(out, length, *label);
  });
  return mask;
}

}  // namespace cairn
