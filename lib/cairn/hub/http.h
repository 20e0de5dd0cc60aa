#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace cairn {

struct HttpRequest {
  std::string url;
  std::string token;   ///< Sent only to the URL's own host.
  int timeout_s = 10;  ///< For connecting, and for a transfer that stalls.
};

struct HttpReply {
  long status = 0;
  std::map<std::string, std::string> headers;  ///< Names in lower case.
};

// Both throw `Error` if no whole reply comes.

/// It follows no redirect.
HttpReply http_head(const HttpRequest& request);

/// It follows redirects, and throws for a status that is an error.
void http_get(const HttpRequest& request, const std::function<void(std::string_view)>& take);

}  // namespace cairn
