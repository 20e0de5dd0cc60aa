#include <curl/curl.h>
#include <openssl/evp.h>

#include <array>
#include <iomanip>
#include <memory>

#include "cairn/core/file_system.h"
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
    if (!request.login.empty()) {
      set(CURLOPT_USERPWD, request.login.c_str());
    } else if (!request.token.empty()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request.token.c_str());
    }
    for (const std::string& header : request.headers) add_header(header);
    if (request.should_abort) {
      set(CURLOPT_XFERINFOFUNCTION, &Transfer::check_abort);
      set(CURLOPT_XFERINFODATA, &request);
      set(CURLOPT_NOPROGRESS, 0L);
    }
    // A copy of the library that came with Cairn has the certificates' path of where it was built.
    const char* const built_in = curl_version_info(CURLVERSION_NOW)->cainfo;
    for (const char* bundle : {"/etc/ssl/ca-bundle.pem", "/etc/pki/tls/certs/ca-bundle.crt",
                               "/etc/ssl/certs/ca-certificates.crt", built_in}) {
      if (bundle != nullptr && local_file_system().is_file(bundle)) set(CURLOPT_CAINFO, bundle);
    }
    // The library, unlike the curl program, does not look at these. The last that is set wins.
    for (const char* name : {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
      if (const auto bundle = environment_variable(name)) set(CURLOPT_CAINFO, bundle->c_str());
    }
    if (!request.ca_bundle.empty()) set(CURLOPT_CAINFO, request.ca_bundle.c_str());
    if (!request.client_certificate.empty()) {
      set(CURLOPT_SSLCERT, request.client_certificate.c_str());
    }
    set(CURLOPT_SSL_VERIFYPEER, request.verifies_server ? 1L : 0L);
    set(CURLOPT_SSL_VERIFYHOST, request.verifies_server ? 2L : 0L);
  }

  void add_header(const std::string& header) {
    headers_.reset(curl_slist_append(headers_.release(), header.c_str()));
    set(CURLOPT_HTTPHEADER, headers_.get());
  }

  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(handle_.get(), option, value);
  }

  long status() const {
    long code = 0;
    curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  HttpReply run(const std::function<void(std::string_view)>& take_body) {
    HttpReply reply;
    const std::function<void(std::string_view)> take_header = [&reply](std::string_view line) {
      const size_t colon = line.find(':');
      if (colon == std::string_view::npos) return;
      reply.headers[lowercase(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
    };
    Receiver headers{.take = &take_header, .error = &error_};
    Receiver body{.take = &take_body, .error = &error_};
    set(CURLOPT_HEADERFUNCTION, &Transfer::receive);
    set(CURLOPT_HEADERDATA, &headers);
    set(CURLOPT_WRITEFUNCTION, &Transfer::receive);
    set(CURLOPT_WRITEDATA, &body);
    const CURLcode outcome = curl_easy_perform(handle_.get());
    if (error_) std::rethrow_exception(error_);
    if (outcome != CURLE_OK) {
      const char* problem = message_.front() == 0 ? curl_easy_strerror(outcome) : message_.data();
      const bool has_broken = outcome == CURLE_PARTIAL_FILE || outcome == CURLE_GOT_NOTHING ||
                              outcome == CURLE_RECV_ERROR || outcome == CURLE_SEND_ERROR ||
                              outcome == CURLE_HTTP2 || outcome == CURLE_HTTP2_STREAM ||
                              (outcome == CURLE_OPERATION_TIMEDOUT && status() != 0);
      if (has_broken) throw BrokenTransfer(problem);
      fail(problem);
    }
    reply.status = status();
    const char* target = nullptr;
    curl_easy_getinfo(handle_.get(), CURLINFO_REDIRECT_URL, &target);
    reply.headers["location"] = target == nullptr ? "" : target;
    return reply;
  }

 private:
  struct Receiver {
    const std::function<void(std::string_view)>* take;
    std::exception_ptr* error;
  };

  static int check_abort(void* request, curl_off_t /*to_get*/, curl_off_t /*got*/,
                         curl_off_t /*to_send*/, curl_off_t /*sent*/) {
    return static_cast<const HttpRequest*>(request)->should_abort() ? 1 : 0;
  }

  static size_t receive(const char* bytes, size_t /*one*/, size_t count, void* to) {
    const auto* receiver = static_cast<Receiver*>(to);
    try {
      (*receiver->take)({bytes, count});
      return count;
    } catch (...) {
      *receiver->error = std::current_exception();
      return 0;
    }
  }

  std::array<char, CURL_ERROR_SIZE> message_{};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr,
                                                                       curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_;
  std::exception_ptr error_;
};

}  // namespace

HttpReply http_head(const HttpRequest& request) {
  Transfer transfer(request);
  transfer.set(CURLOPT_NOBODY, 1L);
  return transfer.run([](std::string_view /*piece*/) {});
}

HttpReply http_get(const HttpRequest& request, const std::function<void(std::string_view)>& take) {
  Transfer transfer(request);
  transfer.set(CURLOPT_FOLLOWLOCATION, 1L);
  transfer.set(CURLOPT_MAXREDIRS, 10L);
  if (request.first_byte > 0) transfer.set(CURLOPT_RANGE, cat(request.first_byte, "-").c_str());
  uint64_t skipped = 0;
  return transfer.run([&](std::string_view piece) {
    // A server may answer a range with the whole file.
    if (transfer.status() == 200) {
      const uint64_t count = std::min<uint64_t>(request.first_byte - skipped, piece.size());
      piece.remove_prefix(count);
      skipped += count;
    }
    if (transfer.status() / 100 == 2) take(piece);
  });
}

HttpReply http_call(const HttpRequest& request, const std::string& json, std::string& answer) {
  constexpr size_t kMaxAnswerBytes = size_t{16} << 20U;
  Transfer transfer(request);
  if (!json.empty()) {
    transfer.add_header("Content-Type: application/json");
    transfer.set(CURLOPT_POSTFIELDS, json.c_str());
  }
  return transfer.run([&answer](std::string_view piece) {
    if (answer.append(piece).size() > kMaxAnswerBytes) fail("the answer is too long");
  });
}

std::string escape_for_url(const std::string& text) {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      curl_easy_escape(nullptr, text.c_str(), 0), curl_free);
  if (!escaped) throw std::bad_alloc();
  return escaped.get();
}

std::optional<std::string> sha256_of(const ReadableFile& file) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> state(EVP_MD_CTX_new(),
                                                                      EVP_MD_CTX_free);
  if (!state || EVP_DigestInit(state.get(), EVP_sha256()) != 1) fail("cannot start OpenSSL");
  for_each_block(file, file.size(), [&state](std::string_view block) {
    EVP_DigestUpdate(state.get(), block.data(), block.size());
  });
  std::array<unsigned char, 32> digest{};
  EVP_DigestFinal(state.get(), digest.data(), nullptr);
  std::string digits;
  for (const unsigned byte : digest) digits += cat(std::hex, std::setfill('0'), std::setw(2), byte);
  return digits;
}

}  // namespace cairn
