#include "cairn/launch/helper_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>

#include "cairn/core/file_descriptor.h"
#include "cairn/core/host.h"

namespace cairn {

std::vector<std::string> environment_with(Variables variables) {
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  std::vector<std::string> entries;
  for (const auto& [name, value] : variables) entries.push_back(cat(name, "=", value));
  return entries;
}

std::vector<char*> null_terminated(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1, nullptr);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

std::string python_program() {
  return environment_variable("CAIRN_PYTHON").value_or("python3");
}

std::optional<pid_t> start_helper(Helper helper) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, helper.output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  // The copies lie above the numbers that they are to get, so that none overwrites another.
  const int above = STDERR_FILENO + 1 + static_cast<int>(helper.descriptors.size());
  std::vector<FileDescriptor> copies;
  for (int number = STDERR_FILENO; const int descriptor : helper.descriptors) {
    copies.emplace_back(::fcntl(descriptor, F_DUPFD_CLOEXEC, above));
    posix_spawn_file_actions_adddup2(&actions, copies.back().number(), ++number);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_setsigmask(&attributes, &all);
  if (helper.is_apart) {
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  }
  // The package's command has put its own torch on that path, and a helper may have another.
  if (const auto before = environment_variable("CAIRN_USERS_LIBRARY_PATH")) {
    helper.variables.emplace("LD_LIBRARY_PATH",
                             before->substr(1));  // A mark keeps it from being empty.
  }
  std::vector<std::string> environment = environment_with(std::move(helper.variables));
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, helper.command.front().c_str(), &actions, &attributes,
                   null_terminated(helper.command).data(), null_terminated(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error == 0 ? std::optional(child) : std::nullopt;
}

std::optional<bool> run_helper(std::vector<std::string> command, const Path& log) {
  const FileDescriptor output(::open(log.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  if (!output.is_open()) fail("cannot write ", log, ": ", system_message(errno));
  const std::string program = command.front();
  const std::optional<pid_t> child = start_helper({.command = std::move(command),
                                                   .variables = {},
                                                   .output = output.number(),
                                                   .descriptors = {}});
  if (!child) return std::nullopt;
  int status = 0;
  while (waitpid(*child, &status, 0) < 0) {
    if (errno != EINTR) fail("cannot wait for ", program, ": ", system_message(errno));
  }
  return status == 0;
}

}  // namespace cairn
