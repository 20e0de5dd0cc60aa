#include "cairn/config/reader.h"

#include "cairn/config/difference.h"
#include "cairn/config/print.h"
#include "support/testing.h"

namespace cairn {
namespace {

Config parse_yaml(const std::string& text) {
  const Scratch scratch;
  return read_config(local_file_system(), scratch.write("run.yaml", text));
}

void require_yaml_refusal(const std::string& text, const std::vector<std::string>& parts) {
  INFO(text.substr(0, 200));
  require_refusal([&] { validate(parse_yaml(text), "run.yaml"); }, parts);
}

}  // namespace

TEST_CASE("a config reads the same however it is written or saved") {
  std::string utf16 = "\xff\xfe";
  for (const char c : std::string("train:\r\n  epochs: 1000\r\noptimizer:\r\n  lr: 1e-4\r\n")) {
    utf16 += {c, '\0'};
  }
  for (const std::string& text : std::vector<std::string>{
           "train:\n  epochs: 1000\noptimizer:\n  lr: 1e-4",
           "\xef\xbb\xbftrain:\r\n  epochs: 1000  # why not\r\noptimizer:\r\n    lr: 0.0001\r\n",
           "train:\r  epochs: 1_000\roptimizer:\r  lr: .0001\r",
           "---\ntrain: {epochs: 1e3}\noptimizer: {lr: +1.E-4}\nema:\n...\n",
           "train.epochs: 01000\noptimizer.lr: 1e-4\n---\n",
           "train:\n\u00a0\u00a0epochs:\u00a01000\noptimizer: {<<: {lr: 5}, lr: 1e-4}",
           "train: {epochs: &n 1000, global_batch: *n}\noptimizer: {<<: [{lr: 1e-4}, {lr: 7}]}",
           R"({"train": {"epochs": 1000}, "optimizer": {"lr": 1e-4}})", utf16}) {
    INFO(text);
    const Config config = parse_yaml(text);
    REQUIRE(config.train.epochs == 1000);
    REQUIRE(config.optimizer.lr == 1e-4);
  }
}

TEST_CASE("a wrong key is refused with its line and a suggestion") {
  require_yaml_refusal(
      "seed: 1\nschedule:\n  warmup_epoch: 5",
      {R"(run.yaml:3: unknown key "schedule.warmup_epoch"; did you mean "warmup_epochs"?)"});
  require_yaml_refusal("train:\n  lr: 0.1", {"run.yaml:2", R"("optimizer.lr")"});
  require_yaml_refusal("epochs: 3", {"run.yaml:1", R"("train.epochs")"});
  require_yaml_refusal("optimiser: {lr: 1}", {R"(did you mean "optimizer")"});
  require_yaml_refusal("train:\n  ema:\n    decay: 0.9", {"run.yaml:2", "do not indent"});
  require_yaml_refusal("seed: 1\n\nseed: 2", {"run.yaml:3: duplicate", "run.yaml:1"});
  require_yaml_refusal("train: {epochs: 1}\ntrain: {global_batch: 2}", {"run.yaml:2: duplicate"});
  require_yaml_refusal("train: {epochs: 1}\ntrain.epochs: 2", {"run.yaml:2: duplicate"});
  require_yaml_refusal("model: resnet18", {"run.yaml:1", "model.name"});
  require_yaml_refusal("model: {name: resnet18}", {"data.train is missing"});
}

TEST_CASE("a wrong value is refused with its line and what would do") {
  require_yaml_refusal("train:\n  epochs: many", {"run.yaml:2", "whole number", "many"});
  require_yaml_refusal("train: {epochs: 2.5}", {"whole number"});
  require_yaml_refusal("train: {epochs: 0}", {"from 1"});
  require_yaml_refusal("train: {epochs: }", {"empty"});
  require_yaml_refusal("seed: 99999999999999999999", {"whole number"});
  require_yaml_refusal("optimizer:\n  lr: 0,1", {"point for decimals"});
  require_yaml_refusal("optimizer: {lr: '0.1'}", {"remove the quotes"});
  require_yaml_refusal("optimizer: {lr: .nan}", {"optimizer.lr"});
  require_yaml_refusal("optimizer: {lr: inf}", {"optimizer.lr"});
  require_yaml_refusal("ema: {decay: 1}", {"below 1"});
  require_yaml_refusal("ema: {warmup: maybe}", {"true or false"});
  require_yaml_refusal("train: {precision: bfp16}", {"did you mean"});
  require_yaml_refusal("augment: {hsv: [0.5]}", {"list of 3"});
  require_yaml_refusal("output: caf\xe9", {"UTF-8"});
  require_yaml_refusal("model: {name: x}\ndata: {train: y}\naugment: {scale: [1, 0.5]}",
                       {"run.yaml:3", "smaller"});
}

TEST_CASE("a size takes binary and decimal units") {
  const auto limit = [](const std::string& text) {
    return parse_yaml("memory: {limit: " + text + "}").memory.limit;
  };
  for (const char* text : {"8GiB", "8 gib", "8G", "8Gi", "8192MiB", "'8GiB'", "8589934592"}) {
    REQUIRE(limit(text) == int64_t{8} << 30);
  }
  REQUIRE(limit("1.5GB") == 1'500'000'000);
  for (const char* text : {"8", "-1GiB", "GiB", "8 gigs", "1e30GiB"}) {
    require_yaml_refusal(cat("memory: {limit: ", text, "}"), {"run.yaml:1", "such as 8GiB"});
  }
}

TEST_CASE("broken or oversized YAML is refused") {
  require_yaml_refusal("train:\n\tepochs: 3", {"run.yaml:2", "tabs"});
  require_yaml_refusal("seed: 1\n---\nseed: 2", {"second YAML document"});
  require_yaml_refusal("- a\n- b", {"key: value"});
  require_yaml_refusal("seed: " + std::string(100'000, '['), {"run.yaml:1"});
  require_yaml_refusal(std::string(300'000, '#'), {"256.0 KiB"});
  require_yaml_refusal("train: &t {<<: *t}", {"merges"});
}

TEST_CASE("a file inherits from its bases, which are found beside it") {
  const Scratch scratch;
  FileSystem& files = local_file_system();
  files.make_folders(scratch / "sub");
  scratch.write("sub/root.yaml", "seed: 5\ntrain: {epochs: 7, global_batch: 9}\nema: {decay: 0.5}");
  scratch.write("sub/middle.yaml", "base: root.yaml\ntrain: {epochs: 8}");
  const Config config =
      read_config(files, scratch.write("run.yaml", "seed: 6\nbase: sub/middle.yaml"));
  REQUIRE(config.seed == 6);
  REQUIRE(config.train.epochs == 8);
  REQUIRE(config.train.global_batch == 9);
  REQUIRE(config.origins.at("train.epochs").ends_with("middle.yaml:2"));

  require_refusal([&] { read_config(files, scratch.write("a.yaml", "base: a.yaml")); },
                  {"each other"});
  require_refusal([&] { read_config(files, scratch.write("b.yaml", "\nbase: no.yaml")); },
                  {"b.yaml:2", "no.yaml"});
  require_refusal([&] { read_config(files, scratch.write("c.yaml", "base: run.yaml\nema: null")); },
                  {"ema.decay"});
}

TEST_CASE("overrides apply in order, and leave a path as typed") {
  Config config = parse_yaml("ema: {decay: 0.9}");
  apply_overrides(config, {"seed=3", "seed=4", "ema.decay=null", "data.mean=[0,0.5,1]",
                           "output=/tmp/a #1: [b]=c", "train={epochs: 2}"});
  REQUIRE(config.seed == 4);
  REQUIRE(!config.ema.decay);
  REQUIRE(config.data.mean == std::vector<double>{0, 0.5, 1});
  REQUIRE(config.output == "/tmp/a #1: [b]=c");
  REQUIRE(config.train.epochs == 2);
  require_refusal([&] { apply_overrides(config, {"train.epoch=1"}); },
                  {"--set train.epoch=1", "epochs"});
  require_refusal([&] { apply_overrides(config, {"seed"}); }, {"key=value"});
}

TEST_CASE("a printed config reads back as the same config") {
  Config config;
  apply_overrides(config, {"model.name=no", "data.train=/a \"b\"\\ #c\n\xc3\xa9", "output=/null",
                           "optimizer.lr=1e-7", "seed=9223372036854775807", "device_map=[1,0]"});
  REQUIRE(compare_configs(config, parse_yaml(config_to_yaml(config))).empty());
  REQUIRE(compare_configs(config, config_from_json(config_to_json(config), "")).empty());
  REQUIRE(compare_configs(config, Config()).size() == 6);
}

}  // namespace cairn
