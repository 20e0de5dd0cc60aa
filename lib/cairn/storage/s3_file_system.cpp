#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <pugixml.hpp>
#include <random>
#include <utility>

#include "cairn/core/hash.h"
#include "cairn/core/temporary_files.h"
#include "cairn/storage/buckets.h"
#include "cairn/storage/s3_parts.h"

namespace cairn {
namespace {

using Kind = S3Request::Kind;

constexpr const char* kTokenHeader = "x-amz-meta-cairn-token";

S3Response require_success(S3Response response, const char* action, const Path& path) {
  if (response.problem.empty()) return response;
  const std::string message = cat("cannot ", action, " ", path, ": ", response.problem);
  if (response.outlook == S3Response::Outlook::kMayPass) throw OutageError(message);
  throw Error(
      response.outlook == S3Response::Outlook::kRefused ? ExitCode::kBadInput : ExitCode::kFailed,
      message);
}

struct Object {
  uint64_t bytes = 0;
  std::string etag;
  std::string token;  ///< Of the upload that wrote it.
};

FileInfo info_of_object(uint64_t bytes, std::string etag) {
  std::erase(etag, '"');
  return {.kind = FileInfo::Kind::kFile, .bytes = bytes, .version = hash_number(etag)};
}

enum class Listing : uint8_t { kAnyOne, kNames, kAllBelow };

/// Returns paths relative to the folder. Those of folders end with a slash.
std::vector<FolderEntry> list_objects(const Path& folder, Listing listing) {
  S3Request request = request_for(Kind::kList, folder);
  const std::string prefix = request.key.empty() ? "" : std::exchange(request.key, "") + "/";
  request.query = {{"list-type", "2"}, {"prefix", prefix}};
  if (listing == Listing::kAnyOne) request.query["max-keys"] = "1";
  if (listing == Listing::kNames) request.query["delimiter"] = "/";
  std::vector<FolderEntry> names;
  while (true) {
    const std::string body = require_success(send_to_s3(request), "list", folder).body;
    pugi::xml_document document;
    const bool is_xml = document.load_buffer(body.data(), body.size());
    const pugi::xml_node result = document.child("ListBucketResult");
    if (!is_xml || !result) fail("cannot list ", folder, ": the answer is not an S3 listing");
    for (const pugi::xpath_node& found :
         result.select_nodes("Contents/Key | CommonPrefixes/Prefix")) {
      const std::string key = found.node().child_value();
      if (!key.starts_with(prefix)) continue;
      const pugi::xml_node object = found.parent();
      names.push_back({.name = key.substr(prefix.size()),
                       .info = key.ends_with('/')
                                   ? FileInfo{.kind = FileInfo::Kind::kFolder}
                                   : info_of_object(object.child("Size").text().as_ullong(),
                                                    object.child_value("ETag"))});
    }
    const bool has_enough = listing == Listing::kAnyOne && !names.empty();
    if (has_enough || !result.child("IsTruncated").text().as_bool()) return names;
    request.query["continuation-token"] = result.child_value("NextContinuationToken");
  }
}

/// A policy that allows listing only below a prefix makes S3 deny a missing key. And the answer to
/// a HEAD has no body that could name any other cause. So listings must tell.
bool is_missing_despite_denial(const Path& path) {
  if (!list_objects(path, Listing::kAnyOne).empty()) return true;
  S3Request request = request_for(Kind::kList, path);
  const std::string key = std::exchange(request.key, "");
  request.query = {{"list-type", "2"}, {"prefix", key}, {"max-keys", "1"}};
  S3Response response = send_to_s3(request);
  if (response.status == 403) return true;  // It is the prefix's own name.
  pugi::xml_document document;
  document.load_string(require_success(std::move(response), "list", path).body.c_str());
  return document.child("ListBucketResult").child("Contents").child_value("Key") != key;
}

std::optional<Object> find_object(const Path& path) {
  const S3Request request = request_for(Kind::kHead, path);
  if (request.key.empty()) return std::nullopt;
  S3Response response = send_to_s3(request);
  if (response.status == 404 ||
      ((response.status == 403 || response.status == 400) && is_missing_despite_denial(path))) {
    return std::nullopt;
  }
  HttpFields headers = require_success(std::move(response), "look at", path).headers;
  return Object{
      .bytes = static_cast<uint64_t>(parse_integer(headers["content-length"]).value_or(0)),
      .etag = headers["etag"],
      .token = headers[kTokenHeader]};
}

/// How a bucket takes the conditions of a write. Ceph wants an ETag without its quotes, and B2
/// takes no condition at all.
enum class Conditions : uint8_t { kQuoted, kBare, kNone };

std::atomic<Conditions>& conditions_of(const std::string& bucket) {
  static std::mutex mutex;
  static auto& known = *new std::map<std::string, std::atomic<Conditions>>;
  const std::scoped_lock lock(mutex);
  return known[bucket];
}

/// With an ETag, it fails if the object has another.
void get_range(const Path& path, uint64_t offset, std::span<char> into, const std::string& etag) {
  if (into.empty()) return;
  S3Request request = request_for(Kind::kGet, path);
  request.headers = {{"Range", cat("bytes=", offset, "-", offset + into.size() - 1)}};
  request.into = into;
  S3Response response = send_to_s3(request);
  if (!etag.empty() && response.problem.empty() && response.headers["etag"] != etag) {
    fail("cannot read ", path, ": it has changed since it was opened");
  }
  const uint64_t received = require_success(std::move(response), "read", path).received;
  if (received != into.size()) {
    fail("cannot read ", path, ": the store sent ", received, " bytes for ", into.size());
  }
}

/// It reads ahead, and further for as long as the reads follow each other.
class S3ReadableFile final : public ReadableFile {
 public:
  /// One request brings the size and the first bytes, which are all of most images.
  explicit S3ReadableFile(Path path) : path_(std::move(path)) {
    S3Request request = request_for(Kind::kPeek, path_);
    request.headers = {{"Range", cat("bytes=0-", kLeast - 1)}};
    request.into = {buffer_.get(), kLeast};
    S3Response response = send_to_s3(request);
    if (response.status == 416) return;  // It is empty.
    if (response.status == 404) fail("cannot read ", path_, ": there is no such object");
    response = require_success(std::move(response), "read", path_);
    const std::string& range = response.headers["content-range"];
    object_.bytes = static_cast<uint64_t>(
        parse_integer(range.substr(range.find('/') + 1)).value_or(response.received));
    object_.etag = response.headers["etag"];
    window_ = {buffer_.get(), std::min(response.received, kLeast)};
  }

  uint64_t size() const override { return object_.bytes; }

  void read(uint64_t offset, std::span<char> into) const override {
    if (offset > size() || into.size() > size() - offset) {
      fail("cannot read ", path_, ": it ends early, at byte ", size());
    }
    const std::scoped_lock lock(mutex_);
    while (!into.empty()) {
      if (offset < start_ || offset >= start_ + window_.size()) fetch(offset, into.size());
      const size_t count = window_.copy(into.data(), into.size(), offset - start_);
      offset += count;
      into = into.subspan(count);
    }
  }

 private:
  void fetch(uint64_t offset, uint64_t wanted) const {
    const uint64_t ahead = offset == start_ + window_.size() ? 4 * window_.size() : 0;
    const uint64_t length = std::min({std::max({kLeast, wanted, ahead}), kMost, size() - offset});
    window_ = {};
    get_range(path_, offset, {buffer_.get(), length}, object_.etag);
    window_ = {buffer_.get(), length};
    start_ = offset;
  }

  static constexpr uint64_t kLeast = uint64_t{512} << 10U;
  /// Two parts, which travel side by side.
  static constexpr uint64_t kMost = 2 * kS3PartBytes;

  struct Unmap {
    void operator()(char* pages) const { ::munmap(pages, kMost); }
  };

  /// The heap would keep the pages, and a resume would end up with more memory than a start.
  static char* map_buffer() {
    void* pages =
        ::mmap(nullptr, kMost, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
    return static_cast<char*>(pages);
  }

  Path path_;
  Object object_;
  std::unique_ptr<char, Unmap> buffer_{map_buffer()};
  mutable std::mutex mutex_;
  mutable std::string_view window_;
  mutable uint64_t start_ = 0;
};

class S3WritableFile final : public WritableFile {
 public:
  S3WritableFile(Path path, uint64_t keep) : path_(std::move(path)), seen_(find_object(path_)) {
    if (keep > 0) append_file(S3ReadableFile(path_), keep, *this);
  }

  void append(std::string_view bytes) override { spool_.append(bytes); }

  void sync() override {
    Carriers none;
    sync_through(none);
  }

  void sync_through(Carriers& carriers) override {
    const std::scoped_lock lock(mutex_);
    S3Request request = request_for(Kind::kPut, path_);
    request.body = &spool_;
    request.length = spool_.size();
    const std::string token = cat(identity_, "-", request.length);
    if (seen_ && seen_->token == token) return;
    std::atomic<Conditions>& known = conditions_of(request.bucket);
    for (Conditions conditions = known;;) {
      request.headers = condition_for(request.length, conditions);
      request.headers[kTokenHeader] = token;
      S3Response response = put_through(path_, request, carriers);
      if (response.problem.empty()) {
        seen_ = {.bytes = request.length, .etag = response.headers["etag"], .token = token};
        known = std::max(known.load(), conditions);
        return;
      }
      if (response.status == 501 && conditions != Conditions::kNone) {
        conditions = Conditions::kNone;
        continue;
      }
      if (response.status != 412 && response.status != 404) {
        require_success(response, "write", path_);
      }
      // An attempt whose answer was lost, or that was called off, may have taken effect.
      const std::optional<Object> before = std::exchange(seen_, find_object(path_));
      if (seen_ && seen_->token == token) return;
      const bool is_unchanged = seen_ && before && seen_->etag == before->etag;
      if (is_unchanged && conditions == Conditions::kQuoted) {
        conditions = Conditions::kBare;
      } else if (is_unchanged || !seen_ || !seen_->token.starts_with(identity_)) {
        if (response.status == 412) response.problem = "it has changed meanwhile";
        require_success(response, "write", path_);
      }
    }
  }

 private:
  HttpFields condition_for(uint64_t length, Conditions conditions) const {
    if (conditions == Conditions::kNone) return {};
    if (!seen_) return {{"If-None-Match", "*"}};
    if (length > kS3PartBytes) return {};  // The library would send it with each part too.
    std::string etag = seen_->etag;
    if (conditions == Conditions::kBare) std::erase(etag, '"');
    return {{"If-Match", etag}};
  }

  static std::string new_identity() {
    std::random_device random;
    return cat(std::hex, random(), random());
  }

  Path path_;
  std::string identity_ = new_identity();
  std::mutex mutex_;
  std::optional<Object> seen_;
  Spool spool_;
};

class S3FileSystem final : public FileSystem {
 public:
  FileInfo info(const Path& path) override {
    if (const auto object = find_object(path)) return info_of_object(object->bytes, object->etag);
    const bool is_folder =
        !list_objects(path, Listing::kAnyOne).empty() || request_for(Kind::kList, path).key.empty();
    return {.kind = is_folder ? FileInfo::Kind::kFolder : FileInfo::Kind::kMissing};
  }

  Path resolve(const Path& path) override { return absolute_path(path); }

  std::vector<std::string> list(const Path& folder) override {
    std::vector<std::string> names;
    for (FolderEntry& entry : entries(folder)) names.push_back(std::move(entry.name));
    return names;
  }

  std::vector<FolderEntry> entries(const Path& folder) override {
    std::map<std::string, FileInfo> by_name;
    for (const auto& [name, info] : list_objects(folder, Listing::kNames)) {
      by_name.emplace(name.substr(0, name.find('/')), info);
    }
    by_name.erase("");  // An empty object that a console has made to stand for the folder.
    std::vector<FolderEntry> found;
    found.reserve(by_name.size());
    for (const auto& [name, info] : by_name) found.push_back({.name = name, .info = info});
    return found;
  }

  std::vector<std::string> folders_with(const Path& folder, const std::string& file) override {
    std::vector<std::string> found;
    for (const auto& [name, info] : list_objects(folder, Listing::kAllBelow)) {
      const size_t slash = name.find('/');
      if (slash != std::string::npos && name.substr(slash + 1) == file) {
        found.push_back(name.substr(0, slash));
      }
    }
    return found;
  }

  std::unique_ptr<ReadableFile> open(const Path& path) override {
    return std::make_unique<S3ReadableFile>(path);
  }

  void read_range(const Path& path, uint64_t offset, std::span<char> into) override {
    get_range(path, offset, into, /*etag=*/"");
  }

  std::unique_ptr<WritableFile> write(const Path& path, uint64_t keep) override {
    return std::make_unique<S3WritableFile>(path, keep);
  }

  void make_folders(const Path& /*folder*/) override {}

  void make_link(const Path& /*target*/, const Path& link) override {
    throw UnsupportedError(cat("cannot create the link ", link, ": a bucket has no links"));
  }

  void rename(const Path& from, const Path& /*to*/) override {
    throw UnsupportedError(cat("cannot rename ", from, ": a bucket has no renames"));
  }

  void remove(const Path& path) override {
    S3Request request = request_for(Kind::kDelete, path);
    if (request.key.empty()) refuse("Cairn does not remove the whole bucket ", path);
    const std::string key = request.key;
    for (const auto& [name, info] : list_objects(path, Listing::kAllBelow)) {
      request.key = cat(key, "/", name);
      require_success(send_to_s3(request), "remove", path / name);
    }
    request.key = key;
    S3Response response = send_to_s3(request);
    if (response.status != 404) require_success(std::move(response), "remove", path);
  }

  void sync_folder(const Path& /*folder*/) override {}

  std::unique_ptr<FileLock> try_lock(const Path& /*path*/) override {
    return std::make_unique<FileLock>();
  }
};

}  // namespace

FileSystem& bucket_file_system() {
  static S3FileSystem files;
  return files;
}

}  // namespace cairn
