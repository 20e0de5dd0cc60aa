#pragma once

#include "cairn/hub/http.h"

namespace cairn {

inline constexpr double kHubWindowSeconds = 300;

/// Makes a request, and makes it again a few times if it breaks off or the server is busy. It gives
/// up if the server asks for a longer pause than `most_s`.
HttpReply with_retries(const std::function<HttpReply()>& send, double most_s = kHubWindowSeconds);

/// Renames a file, or copies it on storage without renames. Returns false if `from` is not there.
bool move_if_there(FileSystem& files, const Path& from, const Path& to);

struct Download {
  HttpRequest request;
  std::string title;  ///< For the progress bar, which is not shown if this is empty.
  std::string etag;
  std::optional<int64_t> bytes;
};

/// Whether a file is the one that the hub's ETag stands for. Only those of large files say, since
/// they are their SHA-256.
bool matches_etag(FileSystem& files, const Path& path, const std::string& etag);

/// Leaves the whole, checked file at `blob`, or throws. It goes on from what an earlier try has
/// left. Several processes may do this at once, even without a lock.
void download_blob(FileSystem& files, const Download& download, const Path& blob);

}  // namespace cairn
