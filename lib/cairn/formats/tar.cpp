// In WebDataset's tar files, the members of a sample follow each other. They have the same path up
// to the first dot of the file's name, and what comes after that dot is the member's column.
#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <set>
#include <utility>

#include "cairn/core/error.h"
#include "cairn/core/file_system.h"
#include "cairn/core/json.h"
#include "cairn/core/text_file.h"
#include "cairn/formats/shard.h"

namespace cairn {
namespace {

constexpr uint64_t kTarBlockBytes = uint64_t{1} << 20U;

/// The members in a range of a file's bytes.
class TarMembers {
 public:
  TarMembers(const ShardFile& file, const ShardBlock& range)
      : file_(file), start_(range.place), next_(range.place), end_(range.place + range.bytes) {
    archive_read_support_format_tar(archive_.get());
    require(archive_read_open(archive_.get(), this, nullptr, supply, nullptr));
  }

  /// Moves on to the next member that is not a folder. Returns false after the last.
  bool advance() {
    int status = 0;
    do {
      status = require(archive_read_next_header(archive_.get(), &entry_));
    } while (status != ARCHIVE_EOF && archive_entry_filetype(entry_) == AE_IFDIR);
    return status != ARCHIVE_EOF;
  }

  /// Where the member's headers begin, or where the last member has ended.
  uint64_t offset() const {
    return start_ + static_cast<uint64_t>(archive_read_header_position(archive_.get()));
  }

  std::string path() const {
    const char* name = archive_entry_pathname(entry_);
    return name == nullptr ? "" : name;
  }

  std::string contents() {
    constexpr int64_t kMaxMemberBytes = int64_t{512} << 20;
    if (archive_entry_filetype(entry_) != AE_IFREG || archive_entry_hardlink(entry_) != nullptr) {
      fail(path(), " is a link, and not a file; pack with tar --dereference --hard-dereference");
    }
    const int64_t size = archive_entry_size(entry_);
    if (size < 0 || static_cast<uint64_t>(size) > end_ - offset()) {
      fail("it is cut short, within ", path());
    }
    if (size > kMaxMemberBytes) fail(path(), " is over ", format_bytes(kMaxMemberBytes));
    std::string bytes(static_cast<size_t>(size), '\0');
    if (archive_read_data(archive_.get(), bytes.data(), bytes.size()) != size) {
      require(ARCHIVE_FATAL);
    }
    return bytes;
  }

 private:
  static la_ssize_t supply(archive* /*archive*/, void* members, const void** bytes) {
    auto& self = *static_cast<TarMembers*>(members);
    try {
      self.buffer_.resize(std::min(8 * kTarBlockBytes, self.end_ - self.next_));
      self.file_.read(self.next_, self.buffer_);
    } catch (...) {
      self.unreadable_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
    self.next_ += self.buffer_.size();
    *bytes = self.buffer_.data();
    return std::ssize(self.buffer_);
  }

  /// A warning is about a name that the locale cannot spell, whose bytes still come.
  int require(int status) const {
    if (unreadable_) std::rethrow_exception(unreadable_);
    if (status == ARCHIVE_OK || status == ARCHIVE_EOF || status == ARCHIVE_WARN) return status;
    const char* cause = archive_error_string(archive_.get());
    fail("it is cut short or damaged after byte ", offset(), ": ",
         lowercase(cause == nullptr ? "a member ends early" : cause));
  }

  const ShardFile& file_;
  uint64_t start_;
  uint64_t next_;
  uint64_t end_;
  std::string buffer_;
  std::exception_ptr unreadable_;
  std::unique_ptr<archive, decltype(&archive_read_free)> archive_{archive_read_new(),
                                                                  archive_read_free};
  archive_entry* entry_ = nullptr;
};

/// Gathers the members of one sample at a time.
class TarSamples {
 public:
  TarSamples(const ShardFile& file, const SampleVisitor& visit)
      : file_(file),
        visit_(visit),
        label_column_(file.label_column.value_or("cls")),
        group_column_(file.group_column.value_or("group")) {}

  /// Calls `at_boundary` with the offset at which each sample but the first begins. Returns the
  /// offset of the end.
  uint64_t visit_all(const ShardBlock& range, const std::function<void(uint64_t)>& at_boundary) {
    TarMembers members(file_, range);
    while (members.advance()) {
      const std::string path = members.path();
      const size_t name = path.rfind('/') + 1;
      // Such as the "._1.jpg" that a Mac's tar adds, and WebDataset's "__meta__".
      const std::string top = path.substr(0, path.find('/'));
      if (path[name] == '.' || top == "__MACOSX" ||
          (top.starts_with("__") && top.ends_with("__"))) {
        continue;
      }
      const size_t dot = std::min(path.find('.', name), path.size());
      if (path.substr(0, dot) != key_ && finish_sample()) at_boundary(members.offset());
      key_ = path.substr(0, dot);
      take(members, lowercase(path.substr(std::min(dot + 1, path.size()))));
    }
    finish_sample();
    return members.offset();
  }

  std::vector<std::string> unused_columns() const { return {unused_.begin(), unused_.end()}; }

 private:
  /// The extension of a member, and perhaps a field of its JSON, as in "json:species".
  struct Column {
    explicit Column(const std::string& name)
        : extension(lowercase(name.substr(0, name.find(':')))) {
      if (name.size() > extension.size()) field = name.substr(extension.size() + 1);
    }
    std::string extension;
    std::optional<std::string> field;
  };

  static bool has_image_ending(const std::string& column) {
    static const std::set<std::string> kEndings{"jpg",  "jpeg", "jpe", "jfif", "png",
                                                "webp", "bmp",  "tif", "tiff", "npy"};
    return kEndings.contains(column.substr(column.rfind('.') + 1));
  }

  bool is_image(const std::string& column) const {
    return file_.image_column ? column == lowercase(*file_.image_column) : has_image_ending(column);
  }

  bool is_mask(const std::string& column) const {
    if (!file_.has_masks) return false;
    if (file_.label_column) return column == label_column_.extension;
    return has_image_ending(column) && (column.starts_with("mask.") || column.starts_with("seg."));
  }

  void take(TarMembers& members, const std::string& column) {
    constexpr size_t kMaxColumnsNamed = 10;
    // Beside another image, NumPy's file is features.
    const bool is_array = column.ends_with("npy") && !file_.image_column;
    if (is_mask(column)) {
      if (mask_) fail(members.path(), " is a second mask of its sample; set data.label_column");
      mask_ = members.contents();
    } else if (is_image(column) && !(is_array && image_)) {
      if (image_ && !has_array_) {
        fail(name_, " and ", members.path(),
             " are two images of one sample, whose name ends at the first dot; ",
             "set data.image_column to the extension of the right one, or rename files that have "
             "dots of their own");
      }
      name_ = members.path();
      image_ = members.contents();
      has_array_ = is_array;
    } else if (const bool is_label = file_.has_labels && column == label_column_.extension;
               is_label || column == group_column_.extension) {
      if (is_label && label_) fail(members.path(), " comes twice");
      const std::string contents = members.contents();
      if (is_label) label_ = value_in(contents, label_column_, members.path());
      if (column == group_column_.extension) {
        group_ = value_in(contents, group_column_, members.path());
      }
    } else if (unused_.size() < kMaxColumnsNamed) {
      unused_.insert(column);
    }
    has_members_ = has_members_ || !column.empty();
  }

  std::string value_in(const std::string& contents, const Column& column,
                       const std::string& path) const {
    if (!column.field) return contents;
    const auto json = parse_json<nlohmann::json>(contents);
    const auto found = json.find(*column.field);
    const auto is_class = [this](const nlohmann::json& one) {
      return one.is_string() || one.is_number() || (file_.has_numbers && one.is_null());
    };
    const bool is_list =
        found != json.end() && found->is_array() && std::ranges::all_of(*found, is_class);
    if (is_list ? !file_.has_label_lists : found == json.end() || !is_class(*found)) {
      fail(path, " has no name or number in the field ", in_quotes(*column.field),
           is_list ? "; for a list of classes, set task: multilabel" : "");
    }
    return found->is_string() ? found->get<std::string>() : found->dump();
  }

  bool finish_sample() {
    if (!std::exchange(has_members_, false)) return false;
    if (!image_ || (file_.has_labels && !label_)) {
      fail("the sample ", in_quotes(key_), " has no ",
           image_ ? "." + label_column_.extension : "image",
           "; its members must follow each other, and data.", image_ ? "label" : "image",
           "_column can name another extension",
           image_ && std::ranges::count(Path(name_).filename().native(), '.') > 1
               ? "; a sample's name ends at the first dot, so rename files that have dots of their "
                 "own"
               : "",
           image_ && key_.find('/') != std::string::npos
               ? "; an archive of class folders must be unpacked"
               : "");
    }
    if (file_.has_masks && !mask_) {
      fail("the sample ", in_quotes(key_), " has no .", file_.label_column.value_or("mask.png"),
           "; data.label_column can name another extension");
    }
    visit_({.name = name_,
            .image = *image_,
            .label = label_ ? trimmed(*label_) : "",
            .group = trimmed(group_),
            .mask = mask_ ? std::string_view(*mask_) : ""});
    mask_.reset();
    group_.clear();
    image_.reset();
    label_.reset();
    return true;
  }

  const ShardFile& file_;
  const SampleVisitor& visit_;
  Column label_column_;
  Column group_column_;
  std::set<std::string> unused_;
  bool has_members_ = false;
  std::string key_;
  std::string name_;
  std::optional<std::string> image_;
  std::optional<std::string> label_;
  std::optional<std::string> mask_;
  bool has_array_ = false;
  std::string group_;
};

/// A file that was cut between two members, or in which a header has turned to zeros, would pass
/// for a shorter one.
void require_tar_end(const ShardFile& file, uint64_t end) {
  constexpr uint64_t kMarkBytes = 512;
  if (file.size < end + kMarkBytes) fail("it is cut short: it lacks the mark of a tar file's end");
  for (std::string rest; end < file.size; end += rest.size()) {
    rest.resize(std::min(kTarBlockBytes, file.size - end));
    file.read(end, rest);
    if (rest.find_first_not_of('\0') != std::string::npos) {
      fail("it is damaged: the members end at byte ", end, ", but more data follows");
    }
  }
}

ShardSummary scan_tar(const ShardFile& file, const SampleVisitor& visit,
                      const std::function<void(const ShardBlock&)>& end_block) {
  TarSamples samples(file, visit);
  uint64_t start = 0;
  const auto cut_at = [&](uint64_t offset) {
    end_block({.place = start, .bytes = offset - start});
    start = offset;
  };
  const uint64_t end = samples.visit_all({.bytes = file.size}, [&](uint64_t offset) {
    if (offset - start >= kTarBlockBytes && file.size - offset >= kTarBlockBytes / 2) {
      cut_at(offset);
    }
  });
  require_tar_end(file, end);
  cut_at(end);
  return {.class_names = {}, .unused_columns = samples.unused_columns()};
}

void read_tar(const ShardFile& file, const ShardBlock& block, const SampleVisitor& visit) {
  TarSamples(file, visit).visit_all(block, [](uint64_t /*offset*/) {});
}

}  // namespace

const ShardReader& tar_reader() {
  static constexpr ShardReader kReader{.scan = scan_tar, .read = read_tar};
  return kReader;
}

void write_tar(const std::function<void(const TarMemberSink&)>& fill,
               const std::function<void(std::string_view)>& emit) {
  std::string written;
  const auto keep = [](archive*, void* into, const void* bytes, size_t count) {
    static_cast<std::string*>(into)->append(static_cast<const char*>(bytes), count);
    return static_cast<la_ssize_t>(count);
  };
  const std::unique_ptr<archive, decltype(&archive_write_free)> tar(archive_write_new(),
                                                                    archive_write_free);
  const auto require = [&tar](bool has_worked) {
    if (!has_worked) fail("cannot write a tar file: ", archive_error_string(tar.get()));
  };
  archive_write_set_format_gnutar(tar.get());  // It takes names of any length and any bytes.
  require(archive_write_open(tar.get(), &written, nullptr, keep, nullptr) == ARCHIVE_OK);
  fill([&](const std::string& name, std::string_view contents) {
    const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(),
                                                                              archive_entry_free);
    archive_entry_set_pathname(entry.get(), name.c_str());
    archive_entry_set_size(entry.get(), std::ssize(contents));
    archive_entry_set_mode(entry.get(), AE_IFREG | 0644U);
    require(archive_write_header(tar.get(), entry.get()) >= ARCHIVE_WARN);
    require(archive_write_data(tar.get(), contents.data(), contents.size()) ==
            std::ssize(contents));
    if (written.size() >= kTarBlockBytes) emit(std::exchange(written, {}));
  });
  require(archive_write_close(tar.get()) == ARCHIVE_OK);
  emit(written);
}

}  // namespace cairn
