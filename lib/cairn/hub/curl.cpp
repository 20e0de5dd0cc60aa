#include <curl/curl.h>

#include <array>
#include <memory>

#include "cairn/core/host.h"
#include "cairn/core/text_file.h"
#include "cairn/core/version.h"
#include "cairn/hub/http.h"

namespace cairn {
namespace {

class Transfer {
 public:
  explicit Transfer(const HttpRequest& request) : handle_(curl_easy_init(), curl_easy_cleanup) {
    if (!handle_) fail("cannot start libcurl");
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_USERAGENT, cat("cairn/", version()).c_str());
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, long{request.timeout_s});
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, long{request.timeout_s});
    set(CURLOPT_ERRORBUFFER, message_.data());
    if (!request.token.empty()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request.token.c_str());
    }
    // The library, unlike the curl program, does not look at these. The last that is set wins.
    for (const char* name : {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
      if (const auto bundle = environment_variable(name)) set(CURLOPT_CAINFO, bundle->c_str());
    }
  }

  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(handle_.get(), option, value);
  }

  /// `take` gets what libcurl passes to the `function` option. Returns the status.
  long run(CURLoption function, CURLoption data,
           const std::function<void(std::string_view)>& take) {
    take_ = &take;
    set(function, &Transfer::receive);
    set(data, this);
    const CURLcode outcome = curl_easy_perform(handle_.get());
    if (error_) std::rethrow_exception(error_);
    if (outcome != CURLE_OK) {
      fail(message_.front() == 0 ? curl_easy_strerror(outcome) : message_.data());
    }
    long status = 0;
    curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

 private:
  static size_t receive(const char* bytes, size_t /*one*/, size_t count, void* transfer) {
    auto* self = static_cast<Transfer*>(transfer);
    try {
      (*self->take_)({bytes, count});
      return count;
    } catch (...) {
      self->error_ = std::current_exception();
      return 0;
    }
  }

  std::array<char, CURL_ERROR_SIZE> message_{};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_;
  const std::function<void(std::string_view)>* take_ = nullptr;
  std::exception_ptr error_;
};

}  // namespace

HttpReply http_head(const HttpRequest& request) {
  Transfer transfer(request);
  transfer.set(CURLOPT_NOBODY, 1L);
  HttpReply reply;
  reply.status =
      transfer.run(CURLOPT_HEADERFUNCTION, CURLOPT_HEADERDATA, [&](std::string_view line) {
        const size_t colon = line.find(':');
        if (colon == std::string_view::npos) return;
        reply.headers[lowercase(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
      });
  return reply;
}

void http_get(const HttpRequest& request, const std::function<void(std::string_view)>& take) {
  Transfer transfer(request);
  transfer.set(CURLOPT_FOLLOWLOCATION, 1L);
  transfer.set(CURLOPT_MAXREDIRS, 10L);
  transfer.set(CURLOPT_FAILONERROR, 1L);
  transfer.run(CURLOPT_WRITEFUNCTION, CURLOPT_WRITEDATA, take);
}

}  // namespace cairn
