#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <fstream>
#include <map>
#include <random>

#include "cairn/core/file_descriptor.h"
#include "cairn/core/file_system.h"

namespace cairn {

/// Follows which of a real folder's contents have been synced, and writes out what a power cut
/// could leave of it.
class PowerCut {
 public:
  enum class Loss : uint8_t {
    kEverything,  ///< All that was not synced.
    kContents,    ///< Names are as they are now, and files as they were synced.
    kRandom,      ///< Each file and folder is in either state.
  };

  /// What is there now counts as synced.
  explicit PowerCut(const Path& disk) : root_(track(disk)) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(disk)) {
      if (!entry.is_symlink()) note_sync(entry.path());
    }
    note_sync(disk);
  }

  void note_sync(const Path& path) {
    Node& node = nodes_.at(track(path));
    node.synced = read_now(node);
  }

  void write_remains(const Path& to, Loss loss) { write_node(root_, to, loss); }

 private:
  struct Contents {
    std::string bytes;
    std::map<std::string, ino_t> entries;
  };

  struct Node {
    FileDescriptor file;  ///< Keeps a removed file readable, and its number from being used again.
    mode_t mode = 0;
    Path link_target;
    Contents synced;
  };

  ino_t track(const Path& path) {
    struct stat status{};
    if (lstat(path.c_str(), &status) != 0) fail("cannot look at ", path);
    if (!nodes_.contains(status.st_ino)) {
      Node& node = nodes_[status.st_ino];
      node.file = FileDescriptor(open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
      node.mode = status.st_mode;
      if (S_ISLNK(node.mode)) node.link_target = std::filesystem::read_symlink(path);
    }
    return status.st_ino;
  }

  Contents read_now(const Node& node) {
    const Path path = cat("/proc/self/fd/", node.file.number());
    Contents now;
    if (S_ISREG(node.mode)) now.bytes = cat(std::ifstream(path).rdbuf());
    if (!S_ISDIR(node.mode)) return now;
    for (const auto& entry : std::filesystem::directory_iterator(path)) {
      now.entries[entry.path().filename()] = track(entry.path());
    }
    return now;
  }

  void write_node(ino_t number, const Path& to, Loss loss) {
    const Node& node = nodes_.at(number);
    if (S_ISLNK(node.mode)) {
      std::filesystem::create_symlink(node.link_target, to);
      return;
    }
    const bool lasts =
        loss == Loss::kRandom ? random_() % 2 == 0 : loss == Loss::kContents && S_ISDIR(node.mode);
    const Contents contents = lasts ? read_now(node) : node.synced;
    if (!S_ISDIR(node.mode)) {
      std::ofstream(to) << contents.bytes;
      return;
    }
    std::filesystem::create_directories(to);
    for (const auto& [name, child] : contents.entries) write_node(child, to / name, loss);
  }

  std::map<ino_t, Node> nodes_;
  ino_t root_;
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): the test must repeat
};

}  // namespace cairn
