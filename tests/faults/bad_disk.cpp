// Linked with the program, this makes a `cairn` whose file system misbehaves as the
// variable BAD_DISK says. Only operations below a folder named "disk" are affected.
//
//   list              prints "operation NUMBER KIND PATH" for each change
//   fail N            change N fails with an I/O error
//   fill N            from change N on, whatever needs space fails
//   unreadable TEXT   files with TEXT in their path cannot be read
//   slow SECONDS      prints "saving", and takes that long, at each checkpoint's manifest
//   stuck TEXT        a manifest with TEXT in its path is never written
//   hang FILE         once FILE exists, no read ends, and FILE.hangs says that one has begun
//   cut FOLDER        before each change, writes there what power cuts could leave of ./disk
#include <atomic>
#include <fstream>
#include <iostream>
#include <thread>

#include "cairn/core/host.h"
#include "faults/power_cut.h"
#include "support/watched_file_system.h"

namespace cairn {
namespace {

class BadDisk {
 public:
  BadDisk() {
    std::istringstream(environment_variable("BAD_DISK").value_or("")) >> mode_ >> argument_;
    if (mode_ == "cut") power_.emplace("disk");
  }

  void before(const std::string& operation, const Path& path) {
    if (!path.string().starts_with(absolute_path("disk").string())) return;
    if (operation == "read") {
      if (mode_ == "hang" && std::filesystem::exists(argument_)) {
        std::ofstream(argument_ + ".hangs").close();
        std::this_thread::sleep_for(std::chrono::hours(1));
      }
      if (mode_ == "unreadable" && path.string().find(argument_) != std::string::npos) {
        throw DamageError(cat("cannot read ", path, ": ", system_message(EIO)));
      }
      return;
    }
    const int number = changes_++;
    if (mode_ == "list") std::cerr << cat("operation ", number, " ", operation, " ", path, "\n");
    if (mode_ == "fail" && number == std::stoi(argument_)) fail_with(EIO, operation, path);
    const bool needs_space = operation != "remove" && operation != "rename";
    if (mode_ == "fill" && needs_space && number >= std::stoi(argument_)) {
      fail_with(ENOSPC, operation, path);
    }
    if (mode_ == "slow" && operation == "create" && path.filename() == "manifest.json") {
      std::cerr << "saving\n";
      std::this_thread::sleep_for(std::chrono::duration<double>(std::stod(argument_)));
    }
    if (mode_ == "stuck" && path.filename() == "manifest.json" &&
        path.string().find(argument_) != std::string::npos) {
      std::this_thread::sleep_for(std::chrono::hours(1));
    }
    // The logs' lines are the only changes that overlap a save's.
    const bool is_log = path.filename() == "metrics.jsonl" || path.extension() == ".cairn";
    if (power_ && (operation != "append" || !is_log)) {
      cut(*power_, number);
      if (operation == "sync") power_->note_sync(path);
    }
  }

 private:
  [[noreturn]] static void fail_with(int error, const std::string& operation, const Path& path) {
    fail("cannot ", operation, " ", path, ": ", system_message(error));
  }

  void cut(PowerCut& power, int number) const {
    using enum PowerCut::Loss;
    for (const auto loss : {kEverything, kContents, kRandom}) {
      const Path folder = Path(argument_) / cat(number, "-", static_cast<int>(loss));
      power.write_remains(folder / "disk", loss);
      std::error_code none_yet;
      std::filesystem::copy_file("disk/new/run/metrics.jsonl", folder / "metrics.jsonl", none_yet);
    }
  }

  std::string mode_;
  std::string argument_;
  std::atomic<int> changes_ = 0;
  std::optional<PowerCut> power_;
};

}  // namespace

// The linker's --wrap sends the program's calls of `local_file_system` here.
FileSystem& real_file_system() asm("__real__ZN5cairn17local_file_systemEv");
// NOLINTNEXTLINE(misc-use-internal-linkage)
FileSystem& bad_file_system() asm("__wrap__ZN5cairn17local_file_systemEv");

FileSystem& bad_file_system() {
  static BadDisk disk;
  static WatchedFileSystem files(
      [](const std::string& operation, const Path& path) { disk.before(operation, path); },
      real_file_system());
  return files;
}

}  // namespace cairn
