#include "cairn/hub/download.h"

#include <algorithm>
#include <random>
#include <thread>
#include <utility>

#include "cairn/core/log.h"
#include "cairn/core/stopwatch.h"
#include "cairn/core/text_file.h"

namespace cairn {
namespace {

class DownloadBar {
 public:
  DownloadBar(std::string file, int64_t total) : file_(std::move(file)), total_(total) {}
  DownloadBar(const DownloadBar&) = delete;
  DownloadBar& operator=(const DownloadBar&) = delete;
  ~DownloadBar() { log::set_status(""); }

  void show(int64_t done) {
    const int columns = log::terminal_columns();
    if (columns == 0 || file_.empty() || (drawn_ && drawn_->seconds() < 0.1)) return;
    drawn_.emplace();
    const std::string line = cat(file_, " ", log::draw_bar(20, done, std::max(total_, done)),
                                 format_bytes(done), " of ", format_bytes(total_));
    log::set_status(line.substr(0, static_cast<size_t>(columns - 1)));
  }

 private:
  std::string file_;
  int64_t total_;
  std::optional<Stopwatch> drawn_;
};

/// The header `RateLimit` ends with the seconds that are left of the Hub's window, as in ";t=55".
std::optional<double> pause_asked_by(HttpReply& reply) {
  const std::string& limit = reply.headers["ratelimit"];
  const size_t field = limit.rfind("t=");
  if (reply.status != 429 || field == std::string::npos) {
    return parse_real(reply.headers["retry-after"]);
  }
  return parse_real(trimmed(limit.substr(field + 2, limit.find(';', field) - field - 2)));
}

/// Appends the rest of the file to `partial`. A try that has brought some bytes does not count.
void fetch_rest(FileSystem& files, const Download& download, const Path& partial) {
  HttpRequest request = download.request;
  auto done = static_cast<int64_t>(files.info(partial).bytes);
  if (done >= download.bytes.value_or(0)) done = 0;
  const auto out = files.write(partial, static_cast<uint64_t>(done));
  DownloadBar bar(download.title, download.bytes.value_or(0));
  const auto take = [&](std::string_view piece) {
    done += std::ssize(piece);
    if (done > download.bytes.value_or(done)) fail("it is longer than the hub has said");
    out->append(piece);
    bar.show(done);
  };
  const HttpReply reply = with_retries([&] {
    while (true) {
      request.first_byte = static_cast<uint64_t>(done);
      try {
        return http_get(request, take);
      } catch (const BrokenTransfer&) {
        if (std::cmp_equal(done, request.first_byte)) throw;
      }
    }
  });
  if (reply.status / 100 != 2) fail("the hub answered ", reply.status);
  if (done != download.bytes.value_or(done)) {
    fail("got ", done, " bytes of ", download.bytes.value());
  }
  out->sync();
}

}  // namespace

bool move_if_there(FileSystem& files, const Path& from, const Path& to) {
  try {
    files.rename(from, to);
  } catch (const UnsupportedError&) {
    if (!files.is_file(from)) return false;
    copy_file(files, from, to);
    files.remove(from);
  } catch (const Error&) {
    if (files.is_file(from)) throw;
    return false;
  }
  return true;
}

HttpReply with_retries(const std::function<HttpReply()>& send, double most_s) {
  constexpr int kRetries = 5;
  double wait_s = 0.25;
  for (int retry = 0;; ++retry, wait_s *= 2) {
    std::string problem;
    try {
      HttpReply reply = send();
      if (retry == kRetries || (reply.status != 429 && reply.status / 100 != 5)) return reply;
      problem = cat("status ", reply.status);
      const auto asked_s = pause_asked_by(reply);
      if (asked_s > most_s + 1) return reply;
      wait_s = std::clamp(asked_s.value_or(wait_s), 0.0, kHubWindowSeconds + 1);
    } catch (const BrokenTransfer& error) {
      if (retry == kRetries) throw;
      problem = error.what();
    }
    log::info("hub: trying again in ", wait_s, " s, after ", problem);
    std::this_thread::sleep_for(std::chrono::duration<double>(wait_s));
  }
}

bool matches_etag(FileSystem& files, const Path& path, const std::string& etag) {
  constexpr size_t kDigits = 64;
  return files.is_file(path) &&
         (etag.size() != kDigits || sha256_of(*files.open(path)).value_or(etag) == etag);
}

void download_blob(FileSystem& files, const Download& download, const Path& blob) {
  // Each process writes a file of its own, since locks may have no effect.
  const Path left_over = cat(blob, ".incomplete");
  const Path partial = cat(blob, ".", std::random_device()(), ".incomplete");
  files.make_folders(blob.parent_path());
  for (bool goes_on = move_if_there(files, left_over, partial);; goes_on = false) {
    try {
      fetch_rest(files, download, partial);
    } catch (const Error&) {
      move_if_there(files, partial, left_over);
      throw;
    }
    if (matches_etag(files, partial, download.etag)) break;
    files.remove(partial);
    if (!goes_on) fail("its SHA-256 is not the one that the hub has given");
  }
  move_if_there(files, partial, blob);
}

}  // namespace cairn
