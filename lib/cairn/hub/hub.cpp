#include "cairn/hub/hub.h"

#include <algorithm>
#include <random>
#include <set>
#include <thread>

#include "cairn/core/host.h"
#include "cairn/core/log.h"
#include "cairn/core/text_file.h"
#include "cairn/hub/download.h"

namespace cairn {
namespace {

Path hub_home() {
  const auto cache = environment_variable("XDG_CACHE_HOME").value_or("~/.cache");
  return absolute_path(environment_variable("HF_HOME").value_or(cache + "/huggingface"));
}

Path hub_cache() {
  for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (const auto folder = environment_variable(name)) return absolute_path(*folder);
  }
  return hub_home() / "hub";
}

std::string hub_endpoint() {
  std::string url = environment_variable("HF_ENDPOINT").value_or("https://huggingface.co");
  if (url.ends_with('/')) url.pop_back();
  return url;
}

bool is_switched_on(const char* name) {
  return std::set<std::string>{"1", "on", "yes", "true"}.contains(
      lowercase(environment_variable(name).value_or("")));
}

int timeout_from(const char* name) {
  return static_cast<int>(std::clamp<int64_t>(
      parse_integer(environment_variable(name).value_or("")).value_or(10), 1, 3600));
}

/// Safe as one part of a path or a URL.
bool is_plain_word(std::string_view word) {
  const auto is_plain = [](unsigned char character) {
    return std::isalnum(character) != 0 || character == '-' || character == '_' || character == '.';
  };
  return !word.empty() && !word.starts_with('.') && std::ranges::all_of(word, is_plain);
}

/// Such as "main" or "refs/pr/1".
bool is_plain_revision(const Path& revision) {
  return !revision.empty() && std::ranges::all_of(revision, [](const Path& part) {
    return is_plain_word(part.native());
  });
}

/// Returns "https://HOST/" of a URL that has a path.
std::string origin_of(const std::string& url) {
  return url.substr(0, url.find('/', url.find("//") + 2) + 1);
}

}  // namespace

HubRepository::HubRepository(FileSystem& files, const std::string& name)
    : files_(files), name_(name), repository_(name.substr(name.find(':') + 1)) {
  if (const size_t at = repository_.find('@'); at != std::string::npos) {
    revision_ = repository_.substr(at + 1);
    repository_.erase(at);
  }
  const size_t slash = repository_.find('/');
  if (slash == std::string::npos || !is_plain_word(repository_.substr(0, slash)) ||
      !is_plain_word(repository_.substr(slash + 1)) || !is_plain_revision(revision_)) {
    refuse(in_quotes(name), " is not a hub name; write it as in hf:timm/resnet18.a1_in1k");
  }
  folder_ = hub_cache() /
            cat("models--", repository_.substr(0, slash), "--", repository_.substr(slash + 1));
  const Path token_file = environment_variable("HF_TOKEN_PATH").value_or(hub_home() / "token");
  token_ = files.is_file(token_file) ? trimmed(read_file(files, token_file, 4096)) : "";
  for (const char* variable : {"HUGGING_FACE_HUB_TOKEN", "HF_TOKEN"}) {
    if (const auto token = environment_variable(variable)) token_ = trimmed(*token);
  }
  if (is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) token_.clear();
  for (const char* variable : {"TRANSFORMERS_OFFLINE", "HF_HUB_OFFLINE"}) {
    if (is_switched_on(variable)) why_offline_ = cat(variable, " is set");
  }
}

std::string HubRepository::url_of(const std::string& file, const std::string& revision) const {
  return cat(hub_endpoint(), "/", repository_, "/resolve/", escape_for_url(revision), "/", file);
}

std::optional<HubRepository::Remote> HubRepository::ask_about(const std::string& file) const {
  HttpRequest request{.url = url_of(file, revision_),
                      .token = token_,
                      .timeout_s = timeout_from("HF_HUB_ETAG_TIMEOUT")};
  // The Hub's limits run for five minutes, which is worth waiting for unless the cache can serve.
  const double most_s = cached(file) ? 0 : kHubWindowSeconds;
  const auto ask = [&] { return with_retries([&request] { return http_head(request); }, most_s); };
  HttpReply reply = ask();
  // A redirect within the hub leads to the facts, unless it comes with them.
  for (int hop = 0;
       hop < 5 && reply.status / 100 == 3 && !reply.headers.contains("x-linked-size") &&
       origin_of(reply.headers["location"]) == origin_of(request.url);
       ++hop) {
    request.url = reply.headers["location"];
    reply = ask();
  }
  if (reply.status == 404 && reply.headers["x-error-code"] != "RepoNotFound" &&
      reply.headers["x-error-code"] != "RevisionNotFound") {
    return std::nullopt;
  }
  if (reply.headers["x-error-code"] == "GatedRepo") {
    refuse(name_, " is gated; accept its terms at ", hub_endpoint(), "/", repository_,
           ", and set HF_TOKEN to that account's token");
  }
  if (reply.status == 401 || reply.status == 403 || reply.status == 404) {
    refuse(hub_endpoint(), " answered ", reply.status,
           "; check the name, and for a private model HF_TOKEN");
  }
  if (reply.status >= 400) fail(hub_endpoint(), " answered ", reply.status);
  const bool is_linked = reply.headers.contains("x-linked-etag");
  Remote remote{.commit = reply.headers["x-repo-commit"],
                .etag = reply.headers[is_linked ? "x-linked-etag" : "etag"],
                .bytes = parse_integer(
                    reply.headers[reply.status == 200 ? "content-length" : "x-linked-size"])};
  if (remote.etag.starts_with("W/")) remote.etag.erase(0, 2);
  std::erase(remote.etag, '"');
  if (!is_plain_word(remote.commit) || !is_plain_word(remote.etag)) {
    fail(hub_endpoint(), " did not answer as the hub does");
  }
  return remote;
}

Path HubRepository::snapshot() const {
  const Path reference = folder_ / "refs" / revision_;
  const std::string commit =
      files_.is_file(reference) ? read_file(files_, reference, 4096) : revision_;
  return folder_ / "snapshots" / trimmed(commit);
}

std::optional<Path> HubRepository::cached(const std::string& file) const {
  const Path path = snapshot() / file;
  return files_.is_file(path) ? std::optional(path) : std::nullopt;
}

void HubRepository::download(const std::string& file, const Remote& remote,
                             const Path& path) const {
  const Path locks = hub_cache() / ".locks" / folder_.filename();
  files_.make_folders(locks);
  std::unique_ptr<FileLock> lock;
  while (!(lock = files_.try_lock(locks / (remote.etag + ".lock")))) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));  // Another job is fetching it.
  }
  if (matches_etag(files_, path, remote.etag)) return;
  const Path blob = folder_ / "blobs" / remote.etag;
  if (!matches_etag(files_, blob, remote.etag)) {
    log::info("downloading ", file, " of ", repository_,
              remote.bytes ? ", " + format_bytes(*remote.bytes) : "");
    try {
      download_blob(files_,
                    {.request = {.url = url_of(file, remote.commit),
                                 .token = token_,
                                 .timeout_s = timeout_from("HF_HUB_DOWNLOAD_TIMEOUT")},
                     .title = is_switched_on("HF_HUB_DISABLE_PROGRESS_BARS") ? "" : file,
                     .etag = remote.etag,
                     .bytes = remote.bytes},
                    blob);
    } catch (const Error& error) {
      fail("cannot download ", file, " of ", name_, ": ", error.what());
    }
  }
  place(path, [&](const Path& own) {
    try {
      files_.make_link(Path("../../blobs") / remote.etag, own);
    } catch (const UnsupportedError&) {
      copy_file(files_, blob, own);
    }
  });
}

void HubRepository::place(const Path& path, const std::function<void(const Path&)>& make) const {
  const Path own = path.parent_path() / cat(".", std::random_device()(), ".incomplete");
  files_.make_folders(path.parent_path());
  make(own);
  move_if_there(files_, own, path);
}

std::optional<Path> HubRepository::fetch_offline(const std::string& file) {
  std::optional<Path> path = cached(file);
  if (!files_.is_folder(snapshot())) {
    throw Error(offline_code_, cat("cannot get ", name_, ", which is not in ", hub_cache(), ": ",
                                   why_offline_.value()));
  }
  // The link names the blob by its ETag. That may be a link again, to a file with another hash as
  // its name.
  std::error_code is_no_link;
  if (path &&
      !matches_etag(files_, *path, std::filesystem::read_symlink(*path, is_no_link).filename())) {
    fail(*path, " is damaged, and cannot be fetched again: ", why_offline_.value());
  }
  return path;
}

void HubRepository::report_missing(const std::string& what) const {
  if (why_offline_) {
    throw Error(offline_code_, cat("cannot get ", what, " of ", name_, ", which is not in ",
                                   hub_cache(), ": ", *why_offline_));
  }
  refuse(name_, " has no ", what, "; check the name");
}

std::optional<Path> HubRepository::fetch(const std::string& file) {
  std::optional<Remote> remote;
  try {
    if (!why_offline_) remote = ask_about(file);
  } catch (const Error& error) {
    why_offline_ = error.what();
    offline_code_ = error.code();
    if (cached(file)) log::warn("taking ", name_, " from the cache: ", error.what());
  }
  if (why_offline_) return fetch_offline(file);
  if (!remote) return std::nullopt;

  Path path = folder_ / "snapshots" / remote->commit / file;
  if (!matches_etag(files_, path, remote->etag)) download(file, *remote, path);
  if (cached(file) != path) {
    place(folder_ / "refs" / revision_,
          [&](const Path& own) { write_file(files_, own, remote->commit); });
  }
  return path;
}

}  // namespace cairn
