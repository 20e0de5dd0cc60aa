#include <iostream>

#include "cairn/checkpoint/run_folder.h"
#include "cairn/commands/commands.h"
#include "cairn/launch/launcher.h"

namespace cairn {

void quickstart(FileSystem& files, const Path& program, const Path& shared, const Path& folder,
                Gpus& gpus) {
  constexpr double kLeastTop1 = 83;
  const Path config = shared / "configs/quickstart.yaml";
  const Path data = shared / "data/fashion-mnist";
  if (!files.is_file(config) || !files.is_folder(data)) {
    refuse("the quickstart needs ", config, " and ", data, ", which this installation lacks");
  }
  Path runs;
  for (int number = 1; runs.empty() || files.exists(runs); ++number) {
    runs = folder / cat("quickstart-", number);
  }
  std::vector<std::string> command{program,
                                   "train",
                                   "-c",
                                   config,
                                   "--resume",
                                   cat("--set=data.train=", data / "train-images-idx3-ubyte.gz"),
                                   cat("--set=data.val=", data / "t10k-images-idx3-ubyte.gz")};
  if (gpus.survey().count == 1) command.emplace_back("--set=device_map=[0,0]");

  LaunchOptions options;
  options.processes_per_node = 2;
  options.standalone = true;
  const auto run = [&](const char* title, const char* name, const std::vector<std::string>& flags) {
    std::cout << "== " << title << '\n' << std::flush;
    std::vector<std::string> words = command;
    words.insert(words.end(), {"--output", runs / name});
    words.insert(words.end(), flags.begin(), flags.end());
    if (launch(options, words) != ExitCode::kDone) {
      throw Error(ExitCode::kInterrupted, "the quickstart was interrupted");
    }
    return find_checkpoint(files, runs / name).manifest;
  };
  const Manifest unbroken = run("1/4: an unbroken run", "unbroken", {});
  run("2/4: the same run, stopped in the middle of an epoch", "resumed", {"--stop-at-step=400"});
  const Manifest resumed = run("3/4: and resumed", "resumed", {});

  std::cout << "== 4/4: the last checkpoints, by the checksums of their bytes\n";
  for (const auto& [name, record] : unbroken.files) {
    if (resumed.files.at(name) != record) fail(name, " DIFFERS between the runs in ", runs);
    std::cout << "identical: " << name << '\n';
  }
  const double top1 = resumed.progress().best.value().value;
  std::cout << cat("best top-1: ", fixed(top1, 1), "% (the runs are in ", runs, ")\n");
  if (!(top1 > kLeastTop1)) fail("top-1 should be above ", kLeastTop1, "%");
}

}  // namespace cairn
