#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cairn/core/file_system.h"

namespace cairn {

struct HttpRequest {
  std::string url;
  std::string token;   ///< Sent only to the URL's own host.
  int timeout_s = 10;  ///< For connecting, and for a transfer that stalls.
  uint64_t first_byte = 0;
  // NOLINTBEGIN(readability-redundant-member-init): so that they may be left out
  std::string login = {};                 ///< "USER:PASSWORD". It comes before a token.
  std::vector<std::string> headers = {};  ///< Each is "NAME: VALUE".
  std::string ca_bundle = {};
  std::string client_certificate = {};
  bool verifies_server = true;
  /// It is asked about once a second, and the transfer fails if it says so.
  std::function<bool()> should_abort = {};
  // NOLINTEND(readability-redundant-member-init)
};

struct HttpReply {
  long status = 0;
  std::map<std::string, std::string> headers;  ///< Names in lower case.
};

/// The server was reached, but broke off or was too slow. Another try may work.
class BrokenTransfer : public Error {
 public:
  explicit BrokenTransfer(const std::string& message) : Error(ExitCode::kFailed, message) {}
};

// These throw `Error` if no whole reply comes.

/// It follows no redirect. The header `location` is made a whole URL.
HttpReply http_head(const HttpRequest& request);

/// It follows redirects, and passes on the file from `first_byte` on, unless the status is an
/// error.
HttpReply http_get(const HttpRequest& request, const std::function<void(std::string_view)>& take);

/// Posts the JSON text, or makes a GET if that is empty. It leaves the body of the reply in
/// `answer`, whatever its status.
HttpReply http_call(const HttpRequest& request, const std::string& json, std::string& answer);

/// Returns the text as it may stand in a URL's query.
std::string escape_for_url(const std::string& text);

/// Returns the SHA-256 of a file in hex digits, or nothing in a build that cannot download.
std::optional<std::string> sha256_of(const ReadableFile& file);

}  // namespace cairn
