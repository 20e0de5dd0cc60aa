#pragma once

#include <sys/types.h>

#include <memory>
#include <mutex>
#include <span>

#include "cairn/config/python_name.h"
#include "cairn/core/file_descriptor.h"

namespace cairn {

/// A process that runs the user's Python, with the modules in `worker`. One imports the file, and
/// the others are forks of it or of each other, which take no time to start.
///
/// A process starts when it is first asked, and again if it has died or hangs. All end with the
/// rank, however that ends. Any thread may ask, and they take turns.
class PythonProcess {
 public:
  /// Returns the process that imports the file, and refuses a file that the user has not named.
  /// Callers share one, unless they want it `apart`.
  static std::shared_ptr<PythonProcess> importing(const Config& config, const std::string& file,
                                                  bool apart = false);

  /// A fork of `parent`, which is asked `setup` at each start unless that is null. Errors call it
  /// `subject`.
  PythonProcess(std::shared_ptr<PythonProcess> parent, std::string subject, Json setup = nullptr);
  PythonProcess(const PythonProcess&) = delete;
  PythonProcess& operator=(const PythonProcess&) = delete;
  ~PythonProcess();

  /// Returns the answer to the setup, which must be the same at every start.
  Json description();

  /// Calls a method of `Server`'s, and throws what that raises. With a `timeout_s`, a process that
  /// spends so long on one sample is replaced by one that has twice as long.
  Json ask(const Json& request, double timeout_s = 0);

  /// Returns bytes of the shared memory, which stay until the next request.
  std::span<char> shared(int64_t start, int64_t length);
  /// Puts these into the shared memory, one after the other, for the next request.
  void share(const std::vector<std::string>& pieces);

 private:
  /// The process has died or hangs.
  struct Lost {
    std::string how;
  };
  /// The start of the shared memory.
  struct Progress {
    int64_t samples_begun = 0;
    int64_t sample = -1;
    bool operator==(const Progress&) const = default;
  };

  // These need `mutex_`.
  Json with_restarts(const std::function<Json(int attempt)>& work);
  void start();
  void spawn(const FileDescriptor& theirs);
  /// Ends the process, and returns its status.
  int stop();
  Json exchange(const Json& request, double timeout_s, std::span<const int> descriptors = {});
  std::string read_line(double timeout_s);
  Progress progress() const;

  // A fork calls these on its parent. It counts the parent's starts, since it ends with each.
  std::pair<pid_t, int> fork_for(const FileDescriptor& link, const FileDescriptor& memory);
  int end_fork(pid_t pid, int generation);

  std::shared_ptr<PythonProcess> parent_;  ///< Null for the one that imports the file.
  std::string subject_;
  Json setup_;
  Json description_;

  std::mutex mutex_;
  pid_t pid_ = 0;
  int generation_ = 0;
  int parents_generation_ = 0;
  FileDescriptor link_;
  FileDescriptor lifeline_;  ///< When it closes, the system kills the process and all of its forks.
  FileDescriptor memory_;
  std::span<char> mapping_;
};

}  // namespace cairn
