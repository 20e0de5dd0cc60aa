#include "cairn/storage/s3_exchange.h"

#include <aws/common/uri.h>
#include <aws/http/request_response.h>
#include <aws/io/stream.h>

#include <array>
#include <condition_variable>
#include <pugixml.hpp>
#include <utility>

#include "cairn/launch/errand.h"
#include "cairn/launch/stop_signal.h"
#include "cairn/launch/watchdog.h"
#include "cairn/storage/aws_runtime.h"

namespace cairn {
namespace {

std::string percent_encoded(const std::string& text, bool is_path) {
  aws_byte_buf buffer{};
  aws_byte_buf_init(&buffer, aws_default_allocator(), text.size());
  const aws_byte_cursor plain = cursor_of(text);
  (is_path ? aws_byte_buf_append_encoding_uri_path : aws_byte_buf_append_encoding_uri_param)(
      &buffer, &plain);
  std::string encoded(view_of(aws_byte_cursor_from_buf(&buffer)));
  aws_byte_buf_clean_up(&buffer);
  return encoded;
}

/// One request on its way. The library calls back on its own threads, and goes on doing so for a
/// while after a request was called off, so it owns a share of this object.
class Exchange {
 public:
  explicit Exchange(const S3Request& request) : request_(&request), length_(request.length) {
    static const aws_input_stream_vtable kReader = {.seek = seek_body,
                                                    .read = read_body,
                                                    .get_status = body_status,
                                                    .get_length = body_length,
                                                    .acquire = [](aws_input_stream*) {},
                                                    .release = [](aws_input_stream*) {}};
    body_.impl = this;
    body_.vtable = &kReader;
  }

  static S3Response run(const S3Request& request, const S3Route& route) {
    const auto self = std::make_shared<Exchange>(request);
    const AwsRuntime::Address address = AwsRuntime::get().address_of(request.bucket, route.region);
    const std::unique_ptr<aws_s3_meta_request, decltype(&aws_s3_meta_request_release)> sent(
        self->send(address, route, self), aws_s3_meta_request_release);
    constexpr double kStallSeconds = 15;
    Stopwatch idle;
    std::unique_lock lock(self->mutex_);
    while (!self->changed_.wait_for(lock, std::chrono::milliseconds(50),
                                    [&self] { return self->has_ended_; })) {
      if (std::exchange(self->has_moved_, false)) {
        kick_watchdog();
        idle.restart();
      }
      const bool is_cancelled = Errand::current() != nullptr && Errand::current()->is_cancelled();
      const bool is_too_late = grace_period_is_over() && idle.seconds() > kStallSeconds;
      const bool is_untrusted = self->is_untrusted_;
      if (!is_cancelled && !is_too_late && !is_untrusted) continue;
      self->request_ = nullptr;
      lock.unlock();
      aws_s3_meta_request_cancel(sent.get());
      if (is_cancelled) throw Errand::Cancelled();
      S3Response none;
      none.problem = is_untrusted ? cat("TLS has failed with ", address.host,
                                        "; AWS_CA_BUNDLE can name certificates to trust")
                                  : cat(address.host, " has not answered within the grace period");
      return none;
    }
    self->request_ = nullptr;
    if (self->unreadable_) std::rethrow_exception(self->unreadable_);
    if (self->response_.problem.empty()) kick_watchdog();
    if (self->response_.status == 0) self->response_.problem += cat(" (", address.host, ")");
    return std::move(self->response_);
  }

 private:
  using Message = std::unique_ptr<aws_http_message, decltype(&aws_http_message_release)>;

  static Exchange& of(void* self) { return *static_cast<Exchange*>(self); }

  aws_s3_meta_request* send(const AwsRuntime::Address& address, const S3Route& route,
                            std::shared_ptr<Exchange> self) {
    struct Operation {
      const char* method;
      const char* name;
      aws_s3_meta_request_type type;
    };
    static constexpr std::array<Operation, 9> kOperations{
        {{.method = "HEAD", .name = "HeadObject", .type = AWS_S3_META_REQUEST_TYPE_DEFAULT},
         {.method = "GET", .name = "GetObject", .type = AWS_S3_META_REQUEST_TYPE_GET_OBJECT},
         {.method = "GET", .name = "GetObject", .type = AWS_S3_META_REQUEST_TYPE_DEFAULT},
         {.method = "PUT", .name = "PutObject", .type = AWS_S3_META_REQUEST_TYPE_PUT_OBJECT},
         {.method = "DELETE", .name = "DeleteObject", .type = AWS_S3_META_REQUEST_TYPE_DEFAULT},
         {.method = "GET", .name = "ListObjectsV2", .type = AWS_S3_META_REQUEST_TYPE_DEFAULT},
         {.method = "POST",
          .name = "CreateMultipartUpload",
          .type = AWS_S3_META_REQUEST_TYPE_DEFAULT},
         {.method = "PUT", .name = "UploadPart", .type = AWS_S3_META_REQUEST_TYPE_DEFAULT},
         {.method = "POST",
          .name = "CompleteMultipartUpload",
          .type = AWS_S3_META_REQUEST_TYPE_DEFAULT}}};
    const Operation& operation = kOperations.at(static_cast<size_t>(request_->kind));
    const Message message = compose(address, operation.method);
    const AwsRuntime::Credentials credentials = AwsRuntime::get().credentials(route.is_anonymous);
    // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the next call fills it
    aws_signing_config_aws signing{};
    aws_s3_init_default_signing_config(&signing, cursor_of(route.region), credentials.get());
    signing.flags.use_double_uri_encode = 0;
    const std::string origin = cat(address.scheme, "://", address.host);
    const aws_byte_cursor text = cursor_of(origin);
    aws_uri uri{};
    const std::unique_ptr<aws_uri, decltype(&aws_uri_clean_up)> endpoint(
        made_by_aws(aws_uri_init_parse(&uri, aws_default_allocator(), &text) == AWS_OP_SUCCESS
                        ? &uri
                        : nullptr),
        aws_uri_clean_up);

    aws_s3_meta_request_options options{};
    options.type = operation.type;
    options.operation_name = cursor_of(operation.name);
    options.message = message.get();
    options.endpoint = endpoint.get();
    options.signing_config = &signing;
    options.max_active_connections_override = 4;  // It also bounds the parts that are in memory.
    options.user_data = this;
    options.headers_callback = take_headers;
    options.body_callback = take_body;
    options.finish_callback = take_result;
    options.telemetry_callback = take_attempt;
    options.shutdown_callback = [](void* exchange) {
      std::exchange(of(exchange).own_share_, nullptr);
    };
    aws_s3_meta_request* sent =
        made_by_aws(aws_s3_client_make_meta_request(AwsRuntime::get().client(), &options));
    own_share_ = std::move(self);  // The library cannot shut down before `sent` is released.
    return sent;
  }

  Message compose(const AwsRuntime::Address& address, const char* method) {
    std::string target = address.path + percent_encoded(request_->key, /*is_path=*/true);
    for (char separator = '?'; const auto& [name, value] : request_->query) {
      target +=
          cat(std::exchange(separator, '&'), name, "=", percent_encoded(value, /*is_path=*/false));
    }
    Message message(made_by_aws(aws_http_message_new_request(aws_default_allocator())),
                    aws_http_message_release);
    aws_http_message_set_request_method(message.get(), cursor_of(method));
    aws_http_message_set_request_path(message.get(), cursor_of(target));
    HttpFields headers = request_->headers;
    headers["Host"] = address.host;
    if (request_->body != nullptr) {
      headers["Content-Length"] = cat(request_->length);
      aws_http_message_set_body_stream(message.get(), &body_);
    }
    for (const auto& [name, value] : headers) {
      aws_http_headers_add(aws_http_message_get_headers(message.get()), cursor_of(name),
                           cursor_of(value));
    }
    return message;
  }

  static int seek_body(aws_input_stream* stream, int64_t offset, aws_stream_seek_basis basis) {
    Exchange& self = of(stream->impl);
    self.sent_ = static_cast<uint64_t>(offset) + (basis == AWS_SSB_END ? self.length_ : 0);
    return AWS_OP_SUCCESS;
  }

  static int read_body(aws_input_stream* stream, aws_byte_buf* into) {
    Exchange& self = of(stream->impl);
    const std::scoped_lock lock(self.mutex_);
    if (self.request_ == nullptr) return aws_raise_error(AWS_IO_STREAM_READ_FAILED);
    const size_t count = std::min(into->capacity - into->len, self.length_ - self.sent_);
    try {
      self.request_->body->read(self.sent_,
                                {reinterpret_cast<char*>(into->buffer) + into->len, count});
    } catch (...) {
      self.unreadable_ = std::current_exception();
      return aws_raise_error(AWS_IO_STREAM_READ_FAILED);
    }
    self.sent_ += count;
    into->len += count;
    self.has_moved_ = true;
    return AWS_OP_SUCCESS;
  }

  static int body_status(aws_input_stream* stream, aws_stream_status* status) {
    const Exchange& self = of(stream->impl);
    *status = {.is_end_of_stream = self.sent_ == self.length_, .is_valid = true};
    return AWS_OP_SUCCESS;
  }

  static int body_length(aws_input_stream* stream, int64_t* length) {
    *length = static_cast<int64_t>(of(stream->impl).length_);
    return AWS_OP_SUCCESS;
  }

  static int take_headers(aws_s3_meta_request* /*request*/, const aws_http_headers* headers,
                          int /*status*/, void* self) {
    for (size_t i = 0; i < aws_http_headers_count(headers); ++i) {
      aws_http_header header{};
      aws_http_headers_get_index(headers, i, &header);
      of(self).response_.headers[lowercase(view_of(header.name))] = view_of(header.value);
    }
    return AWS_OP_SUCCESS;
  }

  static int take_body(aws_s3_meta_request* /*request*/, const aws_byte_cursor* body,
                       uint64_t /*offset*/, void* self) {
    Exchange& exchange = of(self);
    const std::scoped_lock lock(exchange.mutex_);
    if (exchange.request_ == nullptr) return AWS_OP_SUCCESS;
    exchange.has_moved_ = true;
    const std::span<char> into = exchange.request_->into;
    uint64_t& received = exchange.response_.received;
    if (into.empty()) exchange.response_.body += view_of(*body);
    if (received < into.size()) view_of(*body).copy(&into[received], into.size() - received);
    received += body->len;
    return AWS_OP_SUCCESS;
  }

  /// TLS pauses for up to half a minute after each certificate that it rejects, and would reject it
  /// again.
  static void take_attempt(aws_s3_meta_request* /*request*/, aws_s3_request_metrics* metrics,
                           void* self) {
    const int error = aws_s3_request_metrics_get_error_code(metrics);
    const std::scoped_lock lock(of(self).mutex_);
    if (error == AWS_IO_TLS_ERROR_NEGOTIATION_FAILURE) of(self).is_untrusted_ = true;
  }

  static void take_result(aws_s3_meta_request* request, const aws_s3_meta_request_result* result,
                          void* self) {
    const std::scoped_lock lock(of(self).mutex_);
    of(self).has_ended_ = true;
    of(self).changed_.notify_all();
    S3Response& response = of(self).response_;
    response.status = result->response_status;
    if (result->error_code == AWS_ERROR_SUCCESS) return;
    if (result->error_response_headers != nullptr) {
      take_headers(request, result->error_response_headers, 0, self);
    }
    // The rest of an error's body can repeat the request's credentials.
    pugi::xml_document error;
    if (const aws_byte_buf* body = result->error_response_body) {
      error.load_buffer(body->buffer, body->len);
    }
    response.code = error.child("Error").child_value("Code");
    response.problem = response.status >= 300 ? cat("status ", response.status)
                                              : aws_error_str(result->error_code);
    if (result->error_code == AWS_ERROR_S3_REQUEST_TIME_TOO_SKEWED) {
      response.code = "RequestTimeTooSkewed";
    }
    if (!response.code.empty()) response.problem.insert(0, response.code + ", ");
    response.lacks_credentials = result->error_code == AWS_AUTH_SIGNING_NO_CREDENTIALS;
  }

  std::mutex mutex_;          ///< It guards the next four, and what `request_` points to.
  const S3Request* request_;  ///< It is null once nobody waits.
  bool has_moved_ = false;
  bool has_ended_ = false;
  bool is_untrusted_ = false;
  std::condition_variable changed_;
  uint64_t length_;
  aws_input_stream body_{};
  uint64_t sent_ = 0;
  std::exception_ptr unreadable_;
  S3Response response_;
  std::shared_ptr<Exchange> own_share_;
};

}  // namespace

S3Response exchange_with_s3(const S3Request& request, const S3Route& route) {
  return Exchange::run(request, route);
}

}  // namespace cairn
