#include "cairn/config/custom_keys.h"
#include "cairn/config/difference.h"
#include "cairn/config/print.h"
#include "cairn/config/reader.h"
#include "support/testing.h"

namespace cairn {

TEST_CASE("timm's name for a key works wherever the key does, but not beside it") {
  const Scratch scratch;
  const Config config =
      read_config(local_file_system(), scratch.write("timm.yaml", "augment: {reprob: 1}\n"));
  REQUIRE(config.augment.erase == 1);

  const Path both = scratch.write("both.yaml", "augment:\n  reprob: 0.1\n  erase: 0.2\n");
  require_refusal([&] { read_config(local_file_system(), both); },
                  {"both.yaml:3", "duplicate", "both.yaml:2"});
}

TEST_CASE("a sticky key takes the checkpoint's value, unless it is set") {
  Config saved;
  apply_overrides(saved, {"data={split_by: position, reduced_decoding: false}"});
  Config resumed;
  apply_overrides(resumed, {"data.reduced_decoding=true"});
  resolve_sticky_keys(resumed, saved);
  REQUIRE(resumed.data.split_by == "position");
  REQUIRE(resumed.data.reduced_decoding == true);

  Config fresh;
  resolve_sticky_keys(fresh);
  REQUIRE(fresh.train.reproducible == "any-layout");
  REQUIRE(!fresh.data.cache_side);
}

TEST_CASE("a registered key is parsed, printed and compared like Cairn's own") {
  register_key("focal.gamma", 2.0, "The focusing parameter.").within(-1, 5);
  register_key("model.stages", std::vector<int64_t>{1, 2}, "The blocks of each stage.")
      .on_resume(OnResume::kFixed);
  REQUIRE(Config().get<double>("focal.gamma") == 2);
  REQUIRE_THROWS_AS(Config().get<double>("focal.alpha"), Error);

  Config config;
  apply_overrides(config, {"focal={gamma: -1}", "model.stages=[3, 4, 6]"});
  REQUIRE(config.get<double>("focal.gamma") == -1);
  REQUIRE(config.get<std::vector<int64_t>>("model.stages") == std::vector<int64_t>{3, 4, 6});
  require_refusal([&] { apply_overrides(config, {"focal.gamma=6"}); }, {"from -1 to 5"});
  require_refusal([&] { apply_overrides(config, {"focal.gama=1"}); }, {"did you mean \"gamma\""});
  require_refusal([&] { apply_overrides(config, {"model.stages=[0.5]"}); }, {"whole number"});

  const std::vector<Difference> differences = compare_configs(Config(), config);
  REQUIRE(differences.size() == 2);
  REQUIRE(differences[0].effect == OnResume::kGuarded);
  REQUIRE(differences[1].effect == OnResume::kFixed);
  REQUIRE(compare_configs(config_from_json(config_to_json(config), ""), config).empty());
  REQUIRE(config_to_yaml(config).ends_with("focal:\n  gamma: -1.0\n"));
  REQUIRE(key_reference().find("The focusing parameter.") != std::string::npos);
  REQUIRE(unknown_keys({{"focal", {{"gamma", 1}, {"alpha", 1}}}}) ==
          std::vector<std::string>{"focal.alpha"});
}

TEST_CASE("a key cannot be registered under a name that is taken or malformed") {
  for (const char* name : {"train.epochs", "augment.reprob", "seed.second", "plain", "a.b.c", "a.",
                           "base.file", "My.Key"}) {
    INFO(name);
    REQUIRE_THROWS_AS(register_key(name, true, ""), Error);
  }
}

}  // namespace cairn
