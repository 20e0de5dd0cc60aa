#include "cairn/core/error.h"
#include "cairn/hub/http.h"

namespace cairn {

HttpReply http_head(const HttpRequest& /*request*/) {
  fail("this Cairn was built without libcurl and OpenSSL");
}

HttpReply http_get(const HttpRequest& request,
                   const std::function<void(std::string_view)>& /*take*/) {
  return http_head(request);
}

HttpReply http_call(const HttpRequest& request, const std::string& /*json*/,
                    std::string& /*answer*/) {
  return http_head(request);
}

std::string escape_for_url(const std::string& text) {
  return text;  // No request is ever made.
}

std::optional<std::string> sha256_of(const ReadableFile& /*file*/) {
  return std::nullopt;
}

}  // namespace cairn
