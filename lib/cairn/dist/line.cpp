#include "cairn/dist/line.h"

#include <ATen/ops/from_blob.h>

namespace cairn {

void Line::send(std::string_view message) const {
  int64_t length = std::ssize(message);
  transport_->send(channel_, at::from_blob(&length, {1}, at::kLong));
  if (length == 0) return;
  transport_->send(channel_, at::from_blob(const_cast<char*>(message.data()), {length}, at::kByte));
}

std::string Line::receive() const {
  int64_t length = 0;
  transport_->receive(channel_, at::from_blob(&length, {1}, at::kLong));
  std::string message(static_cast<size_t>(length), '\0');
  if (length > 0) transport_->receive(channel_, at::from_blob(message.data(), {length}, at::kByte));
  return message;
}

}  // namespace cairn
