#include "cairn/core/temporary_files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "cairn/core/host.h"

namespace cairn {
namespace {

Path temporary_root() {
  return absolute_path(environment_variable("TMPDIR").value_or("/tmp"));
}

[[noreturn]] void fail_in_temporary_folder(const char* action, int error_number = errno) {
  fail("cannot ", action, " a file in ", temporary_root(), ": ", system_message(error_number),
       "; TMPDIR chooses that folder");
}

}  // namespace

Spool::Spool() {
  std::string name = temporary_root() / "cairn-spool-XXXXXX";
  file_ = FileDescriptor(::mkostemp(name.data(), O_CLOEXEC));
  if (!file_.is_open()) fail_in_temporary_folder("create");
  ::unlink(name.c_str());
}

void Spool::append(std::string_view bytes) {
  uint64_t end = size_;
  while (!bytes.empty()) {
    const ssize_t put =
        ::pwrite(file_.number(), bytes.data(), bytes.size(), static_cast<off_t>(end));
    if (put < 0 && errno == EINTR) continue;
    if (put < 0) fail_in_temporary_folder("write");
    bytes.remove_prefix(static_cast<size_t>(put));
    end += static_cast<uint64_t>(put);
  }
  size_ = end;
}

void Spool::read(uint64_t offset, std::span<char> into) const {
  const ssize_t got = ::pread(file_.number(), into.data(), into.size(), static_cast<off_t>(offset));
  if (got != std::ssize(into)) fail_in_temporary_folder("read", got < 0 ? errno : EIO);
}

std::vector<Path> TemporaryFolder::abandoned(const std::string& prefix) {
  std::vector<Path> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(temporary_root(), ignored)) {
    struct stat status{};
    if (!entry.path().filename().string().starts_with(prefix) ||
        ::lstat(entry.path().c_str(), &status) != 0 || status.st_uid != ::geteuid()) {
      continue;
    }
    // A process's lock ends with it.
    const FileDescriptor mark(::open((entry.path() / ".in-use").c_str(), O_RDWR | O_CLOEXEC));
    if (mark.is_open() && ::flock(mark.number(), LOCK_EX | LOCK_NB) == 0) {
      found.push_back(entry.path());
    }
  }
  return found;
}

TemporaryFolder::TemporaryFolder(const std::string& prefix) {
  std::error_code ignored;
  for (const Path& folder : abandoned(prefix)) std::filesystem::remove_all(folder, ignored);
  std::string name = temporary_root() / (prefix + "XXXXXX");
  if (::mkdtemp(name.data()) == nullptr) fail_in_temporary_folder("create");
  path_ = name;
  // The mark gets its name once it is locked, so that nobody takes this folder for abandoned.
  in_use_ = FileDescriptor(::open((path_ / ".new").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (::flock(in_use_.number(), LOCK_EX) == 0) {
    std::filesystem::rename(path_ / ".new", path_ / ".in-use", ignored);
  }
}

TemporaryFolder::~TemporaryFolder() {
  in_use_ = FileDescriptor();
  std::error_code ignored;
  if (!stays_) std::filesystem::remove_all(path_, ignored);
}

}  // namespace cairn
