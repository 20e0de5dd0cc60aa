#include "cairn/checkpoint/run_folder.h"

#include <ATen/ops/arange.h>

#include "cairn/config/migration.h"
#include "cairn/core/hash.h"
#include "support/testing.h"
#include "support/watched_file_system.h"

namespace cairn {
namespace {

class Counting final : public Stateful {
 public:
  NamedTensors tensors() const override { return {{.name = "w", .tensor = at::arange(4)}}; }
  Json scalars() const override { return {{"scale", 1e-30}}; }
};

class NoProgress final : public Stateful {
 public:
  Json scalars() const override { return SavedProgress(); }
};

Checkpoint commit_step(RunFolder& folder, int64_t step) {
  Counting state;
  NoProgress progress;
  return folder.commit(
      step, {{.name = "model", .state = &state}, {.name = Manifest::kProgress, .state = &progress}},
      {});
}

}  // namespace

TEST_CASE("a commit syncs its files and their folder, renames, and syncs the parent") {
  const Scratch scratch;
  std::vector<std::string> seen;
  WatchedFileSystem files([&seen](const std::string& operation, const Path& path) {
    if (operation == "sync" || operation == "rename") {
      seen.push_back(cat(operation, " ", path.filename()));
    }
  });
  RunFolder folder(files, scratch / "run");
  folder.lock();
  seen.clear();
  commit_step(folder, 5);
  REQUIRE(join(seen, ", ") ==
          "sync model.safetensors, sync manifest.json, sync .partial-step-00000005, "
          "rename step-00000005, sync checkpoints");
}

TEST_CASE("a save cut off at any operation leaves only whole checkpoints, and the next one works") {
  bool finished = false;
  int cuts = 0;
  for (; !finished; ++cuts) {
    const Scratch scratch;
    RunFolder folder(local_file_system(), scratch / "run");
    folder.lock();
    commit_step(folder, 1);
    int allowed = cuts;
    WatchedFileSystem failing([&allowed](const std::string& /*operation*/, const Path& /*path*/) {
      if (allowed-- <= 0) throw std::runtime_error("cut");
    });
    RunFolder doomed(failing, folder.root());
    try {
      commit_step(doomed, 2);
      doomed.retain(1, 2);
      finished = true;
    } catch (const std::runtime_error&) {
      REQUIRE(allowed < 0);
    }
    for (const int64_t step : folder.steps()) {
      REQUIRE(open_verified_checkpoint(local_file_system(), folder.checkpoint_path(step)).step() ==
              step);
    }
    folder.rewind_to(folder.newest_intact().value().step());
    commit_step(folder, 3);
    folder.retain(1, std::nullopt);
    REQUIRE(local_file_system().list(folder.root() / "checkpoints") ==
            std::vector<std::string>{"step-00000003"});
  }
  REQUIRE(cuts > 10);
}

TEST_CASE("one flipped bit in any byte of a checkpoint is found") {
  const Scratch scratch;
  RunFolder folder(local_file_system(), scratch / "run");
  folder.lock();
  const Path saved = commit_step(folder, 1).folder;
  for (const char* name : {"manifest.json", "model.safetensors"}) {
    const std::string whole = contents_of(saved / name);
    for (size_t byte = 0; byte < whole.size(); ++byte) {
      std::string damaged = whole;
      damaged[byte] =
          static_cast<char>(static_cast<unsigned char>(whole[byte]) ^ (1U << (byte % 8)));
      local_file_system().write(saved / name, 0)->append(damaged);
      REQUIRE_THROWS_AS(open_verified_checkpoint(local_file_system(), saved), DamageError);
    }
    write_file(local_file_system(), saved / name, whole);
  }
  REQUIRE(open_verified_checkpoint(local_file_system(), saved).manifest.scalars["model"]["scale"] ==
          1e-30);
}

TEST_CASE("a newer format is refused, and not passed over as damage") {
  const Scratch scratch;
  RunFolder folder(local_file_system(), scratch / "run");
  folder.lock();
  commit_step(folder, 1);
  const std::string rest = cat("\",\n  \"format_version\": ", kFormatVersion + 1, "}");
  write_file(local_file_system(), commit_step(folder, 2).folder / kManifestName,
             cat("{\n  \"checksum\": \"", hash_hex(rest), rest));
  require_refusal([&] { folder.newest_intact(); }, {"step-00000002", "newer Cairn"});
}

TEST_CASE("retention spares the last intact checkpoint") {
  const Scratch scratch;
  RunFolder folder(local_file_system(), scratch / "run");
  folder.lock();
  for (const int64_t step : {1, 2, 3, 4}) commit_step(folder, step);
  for (const int64_t step : {3, 4}) {
    local_file_system().remove(folder.checkpoint_path(step) / "model.safetensors");
  }
  folder.retain(1, std::nullopt);
  REQUIRE(folder.steps() == std::vector<int64_t>{2, 4});
}

TEST_CASE("retention keeps the newest and the best") {
  const Scratch scratch;
  RunFolder folder(local_file_system(), scratch / "run");
  folder.lock();
  for (const int64_t step : {1, 2, 3, 99'999'999, 100'000'000}) commit_step(folder, step);
  folder.retain(2, 2);
  REQUIRE(folder.steps() == std::vector<int64_t>{2, 99'999'999, 100'000'000});
  REQUIRE(find_checkpoint(local_file_system(), folder.root() / "best").step() == 2);
}

}  // namespace cairn
