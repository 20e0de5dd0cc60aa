#include "cairn/weights/published.h"

#include "cairn/config/reader.h"
#include "support/testing.h"

namespace cairn {

TEST_CASE("published preprocessing fills the keys that are not set and that the task uses") {
  const Json description = Json::parse(R"({"pretrained_cfg": {"mean": [0.5, 0.5, 0.5],
      "std": [0.25, 0.25, 0.25], "crop_pct": 0.9, "interpolation": "bicubic"}})");
  Config config;
  apply_overrides(config, {"data.std=[1, 1, 1]"});
  take_preprocessing(config, description, "hub", {});
  REQUIRE(config.data.interpolation == "bilinear");

  take_preprocessing(config, description, "hub", {"data.mean", "data.std"});
  REQUIRE(config.data.mean == std::vector{0.5, 0.5, 0.5});
  REQUIRE(config.data.std == std::vector{1.0, 1.0, 1.0});
  REQUIRE(config.data.interpolation == "bicubic");
  REQUIRE(!config.data.crop_pct);
}

TEST_CASE("published classes are numbered where they have no name, and their count is checked") {
  REQUIRE(published_classes(Json::parse(R"({"num_classes": 3, "label_names": ["cat", 7]})")) ==
          std::vector<std::string>{"cat", "1", "2"});
  for (const char* text : {"{}", R"({"num_classes": 0})", R"({"num_classes": 2000000})"}) {
    require_refusal([text] { published_classes(Json::parse(text)); }, {"num_classes"});
  }
}

TEST_CASE("an older config.json has its preprocessing at the top, and another model's is refused") {
  const Scratch scratch;
  scratch.write("config.json", R"({"architecture": "resnet18", "crop_pct": 0.95})");
  REQUIRE(describe_published(local_file_system(), scratch / "")["pretrained_cfg"]["crop_pct"] ==
          0.95);
  scratch.write("config.json", R"({"model_type": "bert"})");
  require_refusal([&] { describe_published(local_file_system(), scratch / ""); },
                  {"not a timm model"});
}

}  // namespace cairn
