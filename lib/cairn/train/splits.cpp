#include "cairn/train/splits.h"

#include "cairn/core/log.h"
#include "cairn/data/transform.h"
#include "cairn/models/architectures.h"

namespace cairn {
namespace {

/// Opens the data of `data.NAME`, and notes it in `splits`.
std::unique_ptr<Dataset> open_split(FileSystem& files, Group& group, const Config& config,
                                    const std::string& name, const Path& path, Splits& splits) {
  std::unique_ptr<Dataset> dataset;
  Json identity;
  group.together([&] {
    dataset = open_dataset(files, config, "data." + name, path, splits.classes);
    identity = {{"samples", dataset->size()}, {"fingerprint", dataset->fingerprint()}};
  });
  const Json leaders = Json::parse(group.share(identity.dump()));
  group.together([&] {
    if (identity != leaders) {
      config.refuse_key("data." + name, "(", path, ") has ", describe_split(identity),
                        " here, but ", describe_split(leaders),
                        " on rank 0; every node needs the same data");
    }
  });
  splits.classes = dataset->classes();
  splits.identity[name] = identity;
  return dataset;
}

}  // namespace

Splits open_splits(FileSystem& files, Group& group, Config& config) {
  Splits splits;
  splits.identity = {{"train", nullptr}, {"val", nullptr}};
  splits.train = open_split(files, group, config, "train", config.data.train, splits);
  if (config.data.val) {
    splits.val = open_split(files, group, config, "val", *config.data.val, splits);
  }

  resolve_image_settings(
      config, splits.train->native_size().value_or(find_architecture(config).default_image_size));
  if (config.train.global_batch > splits.train->size()) {
    config.refuse_key("train.global_batch", "is ", config.train.global_batch, ", but ",
                      config.data.train, " has only ", counted(splits.train->size(), "image"),
                      "; lower it");
  }
  log::info("data: ", splits.train->size(), " training and ", splits.val ? splits.val->size() : 0,
            " validation images, ", counted(std::ssize(splits.classes), "class", "classes"), ", ",
            config.data.image_size.value(), " pixels");
  return splits;
}

Splits open_validation_split(FileSystem& files, Group& group, const Config& config,
                             ClassList classes) {
  if (!config.data.val) refuse("this run has no validation data; name some with --data");
  Splits splits;
  splits.classes = std::move(classes);
  splits.val = open_split(files, group, config, "val", *config.data.val, splits);
  return splits;
}

std::string describe_split(const Json& identity) {
  if (identity.is_null()) return "none";
  return cat(counted(identity.at("samples").get<int64_t>(), "image"), " (fingerprint ",
             identity.at("fingerprint").get<std::string>(), ")");
}

}  // namespace cairn
