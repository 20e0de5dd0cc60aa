#include "cairn/launch/rank_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "cairn/launch/failure_report.h"
#include "cairn/launch/restart_note.h"
#include "cairn/launch/stop_signal.h"

namespace cairn {

RankProcess::RankProcess(int rank, std::vector<std::string> command, Variables variables,
                         const FileDescriptor& note, const FileDescriptor& socket,
                         bool hides_output)
    : rank_(rank), report_(make_memory_file()) {
  variables[kNoteVariable] = cat(note.number());
  variables[kReportVariable] = cat(report_.number());
  variables["CAIRN_STORE_FD"] = socket.is_open() ? cat(socket.number()) : "";
  std::vector<std::string> environment = environment_with(std::move(variables));
  const std::vector<char*> argv = null_terminated(command);
  const std::vector<char*> envp = null_terminated(environment);
  const std::vector<int> stops = stop_signals();
  const pid_t launcher = getpid();
  const FileDescriptor nowhere(hides_output ? ::open("/dev/null", O_WRONLY | O_CLOEXEC) : -1);

  pid_ = fork();
  if (pid_ < 0) fail("cannot start rank ", rank, ": ", system_message(errno));
  if (pid_ > 0) return;

  // The child: only system calls from here on.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != launcher) _exit(1);
  fcntl(report_.number(), F_SETFD, 0);
  fcntl(note.number(), F_SETFD, 0);
  if (socket.is_open()) fcntl(socket.number(), F_SETFD, 0);
  if (hides_output) dup2(nowhere.number(), STDOUT_FILENO);
  // A shell starts background jobs with SIGINT ignored, which would lose one that comes early.
  for (const int stop : stops) signal(stop, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  execve(argv.front(), argv.data(), envp.data());
  _exit(127);
}

RankProcess::~RankProcess() {
  if (has_ended()) return;
  send(SIGKILL);
  waitpid(pid_, nullptr, 0);
}

bool RankProcess::has_ended() {
  ended_ = ended_ || waitpid(pid_, &status_, WNOHANG) == pid_;
  return ended_;
}

void RankProcess::send(int signal) {
  if (!has_ended()) kill(pid_, signal);
}

bool RankProcess::is_training() {
  return !has_ended() && has_announced_training(report_) && !read_report(report_);
}

bool RankProcess::has_stopped_safely() const {
  return WIFEXITED(status_) && was_interrupted() && has_announced_training(report_);
}

bool RankProcess::has_failed_to_start() const {
  const auto report = read_report(report_);
  return report && !report->caused_by_peer && !has_announced_training(report_);
}

Heartbeat RankProcess::listen(double elapsed_s) {
  const Heartbeat beat = read_heartbeat(report_);
  silent_s_ = beat.count == last_beat_ ? silent_s_ + elapsed_s : 0;
  last_beat_ = beat.count;
  return beat;
}

bool RankProcess::was_interrupted() const {
  // These kill a rank that is still loading, and has no handler yet.
  if (WIFSIGNALED(status_)) {
    return std::ranges::count(stop_signals(), WTERMSIG(status_)) > 0 && !was_interrupted_twice();
  }
  return WEXITSTATUS(status_) == static_cast<int>(ExitCode::kInterrupted);
}

bool RankProcess::was_interrupted_twice() const {
  return WIFSIGNALED(status_) && WTERMSIG(status_) == SIGINT && read_heartbeat(report_).count > 0;
}

std::optional<Failure> RankProcess::failure() const {
  if (auto report = read_report(report_)) {
    if (!report->caused_by_peer) report->message = cat("rank ", rank_, ": ", report->message);
    return report;
  }
  if (status_ == 0 || was_interrupted()) return std::nullopt;
  if (was_interrupted_twice()) {
    return Failure{.message = cat("rank ", rank_, " was interrupted twice; ended without saving")};
  }
  if (WIFSIGNALED(status_)) {
    const int signal = WTERMSIG(status_);
    return Failure{.message = cat("rank ", rank_, " was killed by signal ", signal, " (",
                                  strsignal(signal), ")")};
  }
  return Failure{.message = cat("rank ", rank_, " exited with code ", WEXITSTATUS(status_))};
}

}  // namespace cairn
