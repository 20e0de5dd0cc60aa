#include "cairn/data/python/python_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>

#include "cairn/core/file_system.h"
#include "cairn/core/log.h"
#include "cairn/data/python/worker_sources.h"
#include "cairn/launch/failure_report.h"
#include "cairn/launch/helper_process.h"
#include "cairn/launch/watchdog.h"

namespace cairn {
namespace {

constexpr int64_t kHeaderBytes = 64;

/// Returns the result of a system call, unless that has failed.
template <class Result>
Result checked_call(Result result) {
  if (result < 0) fail("cannot set up a worker for Python: ", system_message(errno));
  return result;
}

std::string describe_status(int status) {
  if (!WIFSIGNALED(status)) return cat("exited with code ", WEXITSTATUS(status));
  return cat("was killed by signal ", WTERMSIG(status), " (", strsignal(WTERMSIG(status)), ")");
}

/// Returns false if the other side has gone.
bool send_line(int link, std::string line, std::span<const int> descriptors) {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(2 * sizeof(int))> control{};
  for (size_t done = 0; done < line.size();) {
    iovec rest{.iov_base = line.data() + done, .iov_len = line.size() - done};
    msghdr message{};
    message.msg_iov = &rest;
    message.msg_iovlen = 1;
    if (done == 0 && !descriptors.empty()) {
      message.msg_control = control.data();
      message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
      const cmsghdr header{.cmsg_len = CMSG_LEN(descriptors.size_bytes()),
                           .cmsg_level = SOL_SOCKET,
                           .cmsg_type = SCM_RIGHTS};
      std::memcpy(control.data(), &header, sizeof header);
      std::memcpy(control.data() + CMSG_LEN(0), descriptors.data(), descriptors.size_bytes());
    }
    const ssize_t sent = ::sendmsg(link, &message, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    done += static_cast<size_t>(std::max<ssize_t>(sent, 0));
  }
  return true;
}

/// Throws what the answer says has gone wrong, if anything has.
void require_success(const Json& request, const Json& answer, const std::string& subject) {
  if (answer.contains("missing")) {
    refuse(subject, " needs a Python with torch and numpy, and ", python_program(), " lacks ",
           answer.at("missing").get<std::string>(), "; name another in CAIRN_PYTHON");
  }
  if (!answer.contains("refusal") && !answer.contains("traceback")) return;
  const bool is_loading = request.contains("indices");
  std::string place = subject;
  if (answer.at("sample") >= 0) {
    place = cat("sample ", answer.at("sample"), " of ", subject);
  } else if (is_loading) {
    std::vector<std::string> indices;
    for (const Json& index : request.at("indices")) indices.push_back(index.dump());
    place = cat("the batch of samples ", join_some(indices), " of ", subject);
  }
  if (answer.contains("refusal")) refuse(place, " ", answer.at("refusal").get<std::string>());
  // Any library may have its own exception for a read that fails only for a while.
  throw Error(is_loading || answer.at("may_pass") == true ? ExitCode::kFailed : ExitCode::kBadInput,
              cat(place, " raised an exception:\n", answer.at("traceback").get<std::string>()));
}

}  // namespace

std::shared_ptr<PythonProcess> PythonProcess::importing(const Config& config,
                                                        const std::string& file, bool apart) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<PythonProcess>> shared;
  require_named(config, file);
  if (is_bucket_path(file) || !local_file_system().is_file(file)) {
    refuse(file, " is not a file on this machine; a relative path starts from the working folder");
  }
  const std::scoped_lock lock(mutex);
  if (auto found = apart ? nullptr : shared[file].lock()) return found;
  auto made = std::make_shared<PythonProcess>(
      nullptr, file, Json{{"call", "load_file"}, {"file", file}, {"seed", config.data.split_seed}});
  if (!apart) shared[file] = made;
  return made;
}

PythonProcess::PythonProcess(std::shared_ptr<PythonProcess> parent, std::string subject, Json setup)
    : parent_(std::move(parent)),
      subject_(std::move(subject)),
      setup_(std::move(setup)),
      memory_(make_memory_file()) {
  checked_call(::ftruncate(memory_.number(), kHeaderBytes));
}

PythonProcess::~PythonProcess() {
  stop();
  if (!mapping_.empty()) ::munmap(mapping_.data(), mapping_.size());
}

Json PythonProcess::description() {
  const std::scoped_lock lock(mutex_);
  return with_restarts([this](int /*attempt*/) { return description_; });
}

Json PythonProcess::ask(const Json& request, double timeout_s) {
  const std::scoped_lock lock(mutex_);
  return with_restarts(
      [&](int attempt) { return exchange(request, std::ldexp(timeout_s, attempt)); });
}

Json PythonProcess::with_restarts(const std::function<Json(int attempt)>& work) {
  constexpr int kAttempts = 3;
  for (int attempt = 0;; ++attempt) {
    try {
      if (pid_ == 0) start();
      return work(attempt);
    } catch (const Lost& lost) {
      const int64_t sample = progress().sample;
      const std::string status = describe_status(stop());
      const std::string what =
          cat("a worker for ", subject_, " ", lost.how.empty() ? status : lost.how,
              sample < 0 ? "" : cat(" at sample ", sample));
      if (attempt + 1 == kAttempts) fail(what, ", and so had the two before it");
      log::warn_for_node(what, "; another takes its place");
    }
  }
}

void PythonProcess::start() {
  const Progress none;
  checked_call(::pwrite(memory_.number(), &none, sizeof none, 0));
  std::array<int, 2> ends{};
  checked_call(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()));
  link_ = FileDescriptor(ends[0]);
  if (const FileDescriptor theirs(ends[1]); parent_) {
    std::tie(pid_, parents_generation_) = parent_->fork_for(theirs, memory_);
  } else {
    spawn(theirs);
  }
  ++generation_;
  try {
    if (!parent_) exchange(worker_modules(), 0);
    if (setup_.is_null()) return;
    const Json answer = exchange(setup_, 0);
    if (!description_.is_null() && answer != description_) {
      fail(subject_, " has changed since the start, so its worker cannot be replaced");
    }
    description_ = answer;
  } catch (const Error&) {
    stop();
    throw;
  }
}

void PythonProcess::spawn(const FileDescriptor& theirs) {
  std::array<int, 2> ends{};
  checked_call(::pipe2(ends.data(), O_CLOEXEC));
  const FileDescriptor watched(ends[0]);
  lifeline_ = FileDescriptor(ends[1]);
  // The seed fixes the order in which a set of strings is gone through.
  const std::optional<pid_t> pid =
      start_helper({.command = {python_program(), "-c", worker_script()},
                    .variables = {{"PYTHONHASHSEED", "0"}},
                    .output = STDERR_FILENO,
                    .descriptors = {theirs.number(), memory_.number(), watched.number()},
                    .is_apart = true});
  if (!pid) {
    refuse(subject_, " needs Python, and ", python_program(),
           " cannot be started; name another in CAIRN_PYTHON");
  }
  pid_ = *pid;
  checked_call(::fcntl(watched.number(), F_SETOWN, -pid_));
  checked_call(::fcntl(watched.number(), F_SETSIG, SIGKILL));
  checked_call(::fcntl(watched.number(), F_SETFL, O_ASYNC));
}

int PythonProcess::stop() {
  const pid_t pid = std::exchange(pid_, 0);
  int status = SIGKILL;
  if (pid != 0 && parent_) {
    status = parent_->end_fork(pid, parents_generation_);
  } else if (pid != 0) {
    ::kill(-pid, SIGKILL);
    ::waitpid(pid, &status, 0);
  }
  link_ = FileDescriptor();
  lifeline_ = FileDescriptor();
  return status;
}

std::pair<pid_t, int> PythonProcess::fork_for(const FileDescriptor& link,
                                              const FileDescriptor& memory) {
  const std::scoped_lock lock(mutex_);
  const std::array descriptors{link.number(), memory.number()};
  const Json answer =
      with_restarts([&](int /*attempt*/) { return exchange({{"call", "fork"}}, 0, descriptors); });
  return {answer.at("pid"), generation_};
}

int PythonProcess::end_fork(pid_t pid, int generation) {
  const std::scoped_lock lock(mutex_);
  try {
    if (pid_ == 0 || generation != generation_) return SIGKILL;
    return exchange({{"call", "end"}, {"pid", pid}}, 0).at("status");
  } catch (...) {
    return stop();  // The fork ends with it.
  }
}

Json PythonProcess::exchange(const Json& request, double timeout_s,
                             std::span<const int> descriptors) {
  if (!send_line(link_.number(), json_text(request) + '\n', descriptors)) throw Lost{};
  std::string line;
  try {
    line = read_line(timeout_s);
  } catch (const Error&) {
    stop();  // Its answer would be taken for that to the next request.
    throw;
  }
  Json answer = parse_json(line);
  if (!answer.is_object()) fail(subject_, " has given an answer that cannot be read");
  require_success(request, answer, subject_);
  return answer;
}

std::string PythonProcess::read_line(double timeout_s) {
  constexpr int kTickMs = 100;
  std::string line;
  Progress seen;
  double idle_s = 0;  // Counted in ticks, so that time spent suspended does not count.
  while (!line.ends_with('\n')) {
    pollfd waited{.fd = link_.number(), .events = POLLIN, .revents = 0};
    if (::poll(&waited, 1, kTickMs) > 0) {
      std::array<char, 1U << 14U> piece;  // NOLINT(cppcoreguidelines-pro-type-member-init)
      const ssize_t length = ::read(link_.number(), piece.data(), piece.size());
      if (length <= 0) throw Lost{};
      line.append(piece.data(), static_cast<size_t>(length));
      continue;
    }
    give_up_if_overdue();
    const Progress now = progress();
    idle_s = std::exchange(seen, now) == now ? idle_s + kTickMs / 1000.0 : 0;
    if (timeout_s > 0 && idle_s > timeout_s) {
      throw Lost{cat("hung for ", timeout_s, " s (data.timeout_s)")};
    }
    // A constructor may take any time, as for a download.
    if (!has_begun_training()) kick_watchdog();
  }
  return line;
}

PythonProcess::Progress PythonProcess::progress() const {
  Progress found;
  checked_call(::pread(memory_.number(), &found, sizeof found, 0));
  return found;
}

std::span<char> PythonProcess::shared(int64_t start, int64_t length) {
  if (start + length > std::ssize(mapping_)) {
    struct stat file{};
    checked_call(::fstat(memory_.number(), &file));
    if (start < 0 || start + length > file.st_size) fail(subject_, " has shared too little");
    if (!mapping_.empty()) ::munmap(mapping_.data(), mapping_.size());
    mapping_ = {};
    const auto size = static_cast<size_t>(file.st_size);
    void* const address =
        ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory_.number(), 0);
    checked_call(address == MAP_FAILED ? -1 : 0);
    mapping_ = {static_cast<char*>(address), size};
  }
  return mapping_.subspan(static_cast<size_t>(start), static_cast<size_t>(length));
}

void PythonProcess::share(const std::vector<std::string>& pieces) {
  int64_t end = kHeaderBytes;
  for (const std::string& piece : pieces) end += std::ssize(piece);
  checked_call(
      ::ftruncate(memory_.number(), std::max(end, ::lseek(memory_.number(), 0, SEEK_END))));
  char* next = shared(kHeaderBytes, end - kHeaderBytes).data();
  for (const std::string& piece : pieces) next = std::ranges::copy(piece, next).out;
}

}  // namespace cairn
