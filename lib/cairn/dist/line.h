#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "cairn/dist/transport.h"

namespace cairn {

/// Passes messages between two ranks, each of which waits for the other. They are no collectives,
/// so any thread may use a line at any time, even after its group has gone.
class Line {
 public:
  Line(std::shared_ptr<Transport> transport, const Channel& channel)
      : transport_(std::move(transport)), channel_(channel) {}

  void send(std::string_view message) const;
  std::string receive() const;

 private:
  std::shared_ptr<Transport> transport_;
  Channel channel_;
};

}  // namespace cairn
