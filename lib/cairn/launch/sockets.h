#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "cairn/core/file_descriptor.h"

namespace cairn {

struct Listener {
  FileDescriptor socket;
  int port = 0;
};

/// Port 0 takes a free one. Keeping the socket open keeps the port from other jobs.
Listener listen_on(const std::string& host, int port);

/// Connects within a second for each address, or throws.
FileDescriptor connect_to(const std::string& host, int port);

/// Connects and hangs up, within a second for each address. Returns what went wrong, if anything.
std::optional<std::string> try_connecting(const std::string& host, int port);

/// Returns the inodes of this process's connected sockets, by their descriptors.
std::map<int, uint64_t> connected_sockets();

/// This machine's address on the route to `host`, which others can reach it by. Nothing is sent.
std::string local_address_towards(const std::string& host);

/// Whether other machines that use that name reach an address of this one directly.
bool is_own_address(const std::string& host);

}  // namespace cairn
