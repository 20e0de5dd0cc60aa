#include "cairn/launch/sockets.h"

#include <netdb.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <memory>

#include "cairn/core/error.h"

namespace cairn {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses resolve_host(const std::string& host, int port, int type) {
  addrinfo hints{};
  hints.ai_socktype = type;
  addrinfo* found = nullptr;
  const int error = getaddrinfo(host.c_str(), cat(port).c_str(), &hints, &found);
  if (error != 0) {
    throw Error(error == EAI_AGAIN ? ExitCode::kFailed : ExitCode::kBadInput,
                cat("cannot find the master address ", in_quotes(host), ": ", gai_strerror(error)));
  }
  return {found, freeaddrinfo};
}

struct Endpoint {
  std::string host;
  int port;
};

Endpoint own_end(const FileDescriptor& socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof storage;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getsockname(socket.number(), address, &length) != 0 ||
      getnameinfo(address, length, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    fail("cannot read a socket's address: ", system_message(errno));
  }
  return {.host = host.data(), .port = std::stoi(port.data())};
}

}  // namespace

Listener listen_on(const std::string& host, int port) {
  const Addresses addresses = resolve_host(host, port, SOCK_STREAM);
  int error = 0;
  for (const addrinfo* at = addresses.get(); at != nullptr; at = at->ai_next) {
    FileDescriptor socket(::socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int yes = 1;
    if (setsockopt(socket.number(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0 &&
        bind(socket.number(), at->ai_addr, at->ai_addrlen) == 0 &&
        listen(socket.number(), SOMAXCONN) == 0) {
      const int bound = own_end(socket).port;
      return {.socket = std::move(socket), .port = bound};
    }
    error = errno;
  }
  fail("cannot listen on ", host, " port ", port, ": ", system_message(error),
       "; on one node, leave out --master-port to get a free port");
}

FileDescriptor connect_to(const std::string& host, int port) {
  const Addresses addresses = resolve_host(host, port, SOCK_STREAM);
  int error = 0;
  for (const addrinfo* at = addresses.get(); at != nullptr; at = at->ai_next) {
    FileDescriptor socket(::socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const timeval patience{.tv_sec = 1, .tv_usec = 0};
    setsockopt(socket.number(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (connect(socket.number(), at->ai_addr, at->ai_addrlen) == 0) return socket;
    error = errno == EINPROGRESS ? ETIMEDOUT : errno;
  }
  fail(system_message(error));
}

std::optional<std::string> try_connecting(const std::string& host, int port) {
  try {
    connect_to(host, port);
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();  // A container's name may appear only when it has started.
  }
}

std::map<int, uint64_t> connected_sockets() {
  std::map<int, uint64_t> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int number = std::stoi(entry.path().filename());
    sockaddr_storage peer{};
    socklen_t length = sizeof peer;
    struct stat status{};
    if (getpeername(number, reinterpret_cast<sockaddr*>(&peer), &length) == 0 &&
        fstat(number, &status) == 0) {
      found[number] = status.st_ino;
    }
  }
  return found;
}

bool is_own_address(const std::string& host) {
  try {
    const std::string bound = own_end(listen_on(host, 0).socket).host;
    // A machine often knows its own name as a loopback address, which the others do not.
    return bound == host || host == "localhost" || !(bound.starts_with("127.") || bound == "::1");
  } catch (const Error&) {
    return false;
  }
}

std::string local_address_towards(const std::string& host) {
  constexpr int kAnyPort = 9;
  const Addresses addresses = resolve_host(host, kAnyPort, SOCK_DGRAM);
  int error = 0;
  for (const addrinfo* at = addresses.get(); at != nullptr; at = at->ai_next) {
    const FileDescriptor socket(::socket(at->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (connect(socket.number(), at->ai_addr, at->ai_addrlen) == 0) return own_end(socket).host;
    error = errno;
  }
  fail("no route to the master address ", host, ": ", system_message(error));
}

}  // namespace cairn
