#include "cairn/core/error.h"
#include "cairn/hub/http.h"

namespace cairn {

HttpReply http_head(const HttpRequest& /*request*/) {
  fail("this Cairn was built without libcurl");
}

void http_get(const HttpRequest& request, const std::function<void(std::string_view)>& /*take*/) {
  http_head(request);
}

}  // namespace cairn
