#pragma once

#include <optional>
#include <string>

#include "cairn/core/file_system.h"

namespace cairn {

/// One repository of the Hugging Face Hub, through the cache and the variables that its own client
/// uses.
class HubRepository {
 public:
  /// `name` is "hf:OWNER/NAME", perhaps with "@REVISION".
  HubRepository(FileSystem& files, const std::string& name);

  /// The file's place in the cache, after downloading it if need be. Nothing if the repository has
  /// no such file. Where the hub cannot be reached, the cache answers.
  std::optional<Path> fetch(const std::string& file);

  bool is_offline() const { return why_offline_.has_value(); }
  /// Throws the error for a file that `fetch` has not found.
  [[noreturn]] void report_missing(const std::string& what) const;

 private:
  struct Remote {
    std::string commit;
    std::string etag;
    std::optional<int64_t> bytes;
  };

  std::string url_of(const std::string& file, const std::string& revision) const;
  std::optional<Remote> ask_about(const std::string& file) const;
  std::optional<Path> cached(const std::string& file) const;
  Path snapshot() const;
  std::optional<Path> fetch_offline(const std::string& file);
  void download(const std::string& file, const Remote& remote, const Path& path) const;
  /// Has `make` make a file or a link under another name, and then moves that to `path`.
  void place(const Path& path, const std::function<void(const Path&)>& make) const;

  FileSystem& files_;
  std::string name_;
  std::string repository_;
  std::string revision_ = "main";
  Path folder_;
  std::string token_;
  std::optional<std::string> why_offline_;
  ExitCode offline_code_ = ExitCode::kFailed;
};

}  // namespace cairn
