#include "cairn/report/log_file.h"

#include "cairn/core/file_parts.h"
#include "cairn/core/log.h"
#include "cairn/core/temporary_files.h"

namespace cairn {
namespace {

class RewrittenFile final : public WritableFile {
 public:
  RewrittenFile(FileSystem& files, Path path, uint64_t keep)
      : files_(files), path_(std::move(path)) {
    if (keep > 0) append_file(*files.open(path_), keep, *this);
  }

  void append(std::string_view bytes) override { spool_.append(bytes); }

  void sync() override {
    replace_file(files_, path_,
                 [this](WritableFile& file) { append_file(spool_, spool_.size(), file); });
  }

 private:
  FileSystem& files_;
  Path path_;
  Spool spool_;
};

constexpr uint64_t kPartBytes = uint64_t{1} << 20U;

}  // namespace

LogFile::LogFile(FileSystem& files, Path path, uint64_t keep, bool can_append)
    : files_(files), path_(std::move(path)), can_append_(can_append) {
  const std::vector<FilePart> parts = parts_of(files, path_);
  const bool rewrites = !can_append || is_bucket_path(path_);
  for (; part_ < parts.size() && keep >= parts[part_].bytes; ++part_) {
    const bool is_last = keep == parts[part_].bytes;
    if (is_last && (!rewrites || keep < kPartBytes)) break;
    keep -= parts[part_].bytes;
  }
  if (parts.size() > part_ + 1) keep_parts(files, path_, part_ + 1);
  part_path_ = path_of_part(path_, part_);
  file_ = open_part(part_path_, keep);
  length_ = keep;
}

std::unique_ptr<WritableFile> LogFile::open_part(const Path& path, uint64_t keep) const {
  return can_append_ ? files_.write(path, keep)
                     : std::make_unique<RewrittenFile>(files_, path, keep);
}

void LogFile::append(std::string_view bytes) {
  const std::scoped_lock lock(mutex_);
  unwritten_ += bytes;
  const bool has_warned = has_failed_;
  try {
    flush();
  } catch (const Error& error) {
    if (!has_warned) {
      log::warn(error.what(), "; its entries are kept in memory until it can be written");
    }
  }
}

void LogFile::sync() {
  const std::scoped_lock only_one(syncing_);
  std::unique_lock lock(mutex_);
  flush();
  const bool is_full = length_ >= kPartBytes && (!can_append_ || is_bucket_path(path_));
  lock.unlock();
  if (is_full && !ended_part_) begin_next_part();
  if (ended_part_) ended_part_->sync();
  ended_part_.reset();
  file_->sync();
}

void LogFile::begin_next_part() {
  const Path path = path_of_part(path_, part_ + 1);
  auto next = open_part(path, 0);
  if (files_.exists(path)) fail("cannot write ", path, ": another job has written it");
  const std::scoped_lock lock(mutex_);
  ended_part_ = std::exchange(file_, std::move(next));
  part_path_ = path;
  length_ = 0;
  ++part_;
}

void LogFile::flush() {
  // A write that failed may have stored some of its bytes.
  const uint64_t found =
      has_failed_ && !is_bucket_path(path_) ? files_.info(part_path_).bytes : length_;
  if (found > length_ && found - length_ <= unwritten_.size()) {
    unwritten_.erase(0, found - length_);
    length_ = found;
  }
  has_failed_ = true;
  if (!unwritten_.empty()) file_->append(unwritten_);
  has_failed_ = false;
  length_ += unwritten_.size();
  unwritten_.clear();
}

}  // namespace cairn
