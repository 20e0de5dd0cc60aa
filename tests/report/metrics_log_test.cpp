#include "cairn/report/metrics_log.h"

#include <limits>

#include "support/testing.h"

namespace cairn {

TEST_CASE("reopening the metrics drops later steps and a torn line") {
  const Scratch scratch;
  const std::string kept = "{\"step\":1}\nsomeone's note\n{\"step\":2}\n";
  for (const char* tail : {"", "{\"step\":3}\n{\"step\":4}\n", R"({"step":2,"ev)"}) {
    const Path path = scratch.write("metrics.jsonl", kept + tail);
    MetricsLog(local_file_system(), path, 2)
        .write({{"step", 3}, {"loss", std::numeric_limits<double>::infinity()}});
    REQUIRE(contents_of(path) == kept + "{\"step\":3,\"loss\":null}\n");
  }
}

TEST_CASE("a late line about a kept step stays, and an event that is redone goes") {
  const Scratch scratch;
  const std::string first = "{\"event\":\"eval\",\"step\":1}\n";
  const std::string late = "{\"event\":\"checkpoint\",\"step\":2}\n";
  const Path path = scratch.write(
      "metrics.jsonl",
      cat(first, "{\"event\":\"eval\",\"step\":2}\n{\"step\":3}\n", late, "{\"step\":4}\n"));
  const MetricsLog reopened(local_file_system(), path, 2, "eval");
  REQUIRE(contents_of(path) == first + late);
}

}  // namespace cairn
