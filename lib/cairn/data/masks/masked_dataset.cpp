#include <mutex>

#include "cairn/core/findings.h"
#include "cairn/core/host.h"
#include "cairn/data/mapped_dataset.h"
#include "cairn/data/masks/coding.h"
#include "cairn/data/masks/masks.h"
#include "cairn/launch/watchdog.h"

namespace cairn {
namespace {

class MaskedDataset final : public WrappedDataset {
 public:
  MaskedDataset(std::unique_ptr<Dataset> files, const Config& config, ClassList classes)
      : WrappedDataset(std::move(files)), coding_(config, std::ssize(classes)) {
    std::vector<Field> kept = fields();
    std::erase_if(kept, std::mem_fn(&Field::has_classes));
    kept.push_back(Field::mask(std::move(classes)));
    set_fields(std::move(kept));
  }

  FieldValue read(int64_t index, const Field& field) const override {
    if (field.kind != Field::Kind::kMask) return inner().read(index, field);
    return coding_.decode({std::get<std::string>(value(index, kMaskFileField)),
                           std::get<std::string>(value(index, kMaskOriginField))});
  }

 private:
  MaskCoding coding_;
};

void require_fitting_image(const Dataset& data, int64_t index, Size mask) {
  Size image;
  const auto one_pixel = [&image](int width, int height) {
    image = {.width = width, .height = height};
    return Rectangle{.width = 1, .height = 1};
  };
  const int orientation =
      data.excerpt(index, {.choose = one_pixel, .least_side = 1}).image.orientation;
  require_same_size(data, index, image, mask);
  // A quarter turn of an oblong image shows in the sizes.
  if (orientation == 1 || (orientation > 4 && image.width != image.height)) return;
  throw BadLabels(
      data.sample_origin(index) +
      " is turned by its EXIF data, which its mask may or may not follow; save it without them");
}

}  // namespace

std::unique_ptr<Dataset> with_masks(std::unique_ptr<Dataset> data, const Config& config,
                                    ClassList classes) {
  return std::make_unique<MaskedDataset>(std::move(data), config, std::move(classes));
}

void check_masks(const DatasetSource& source, const Dataset& data) {
  std::mutex mutex;
  std::map<int64_t, std::string> problems;
  std::vector<bool> occurs(data.classes().size());
  bool has_ignored = false;
  for_each_watched(data.size(), usable_cores(), [&](int64_t index) {
    try {
      const Mask mask = data.mask(index);
      require_fitting_image(data, index, mask.size);
      std::vector<uint8_t> own(occurs.size() + 1);
      for (const int16_t label : mask.classes) own[static_cast<size_t>(label - Mask::kIgnored)] = 1;
      const std::scoped_lock lock(mutex);
      has_ignored = has_ignored || own.front() != 0;
      for (size_t label = 0; label < occurs.size(); ++label) {
        occurs[label] = occurs[label] || own[label + 1] != 0;
      }
    } catch (const BadLabels& error) {
      const std::scoped_lock lock(mutex);
      problems[index] = error.what();
    } catch (const BadImage&) {
      return;  // Training deals with it as data.bad_images says.
    }
  });
  Findings bad;
  for (const auto& [index, problem] : problems) bad.add("\n  ", problem);
  if (bad.count() > 0 && source.config.data.bad_images != "skip") {
    refuse(source.path, " has ", counted(bad.count(), "bad mask"), ":", bad.list(),
           "\nCorrect them, or say what their values mean in data.mask_values and "
           "data.ignore_values.");
  }
  Findings absent;
  for (size_t label = 0; label < occurs.size(); ++label) {
    if (!occurs[label]) absent.add(in_quotes(data.classes()[label]));
  }
  if (has_ignored && !source.config.data.ignore_values &&
      std::find(occurs.begin() + 1, occurs.end(), true) == occurs.end()) {
    refuse(
        source.path, " has masks with only the first class and 255, which is ignored in this run; ",
        "save them as the training masks are saved, or confirm it with data.ignore_values: [255]");
  }
  absent.warn(cat(source.path, " has no pixel of these classes"),
              "add images, or check data.mask_values");
}

}  // namespace cairn
