#include "cairn/storage/s3_client.h"

#include <aws/auth/credentials.h>
#include <aws/common/uri.h>
#include <aws/http/connection.h>
#include <aws/http/request_response.h>
#include <aws/io/channel_bootstrap.h>
#include <aws/io/event_loop.h>
#include <aws/io/host_resolver.h>
#include <aws/io/retry_strategy.h>
#include <aws/io/stream.h>
#include <aws/io/tls_channel_handler.h>
#include <aws/s3/s3_client.h>

#include <array>
#include <future>
#include <pugixml.hpp>
#include <utility>

#include "cairn/launch/watchdog.h"
#include "cairn/storage/aws_settings.h"

namespace cairn {
namespace {

aws_byte_cursor cursor_of(std::string_view text) {
  return aws_byte_cursor_from_array(text.data(), text.size());
}

std::string_view view_of(const aws_byte_cursor& cursor) {
  return {reinterpret_cast<const char*>(cursor.ptr), cursor.len};
}

template <class Made>
Made* made_by_aws(Made* made) {
  if (made == nullptr) fail("cannot set up S3: ", aws_error_str(aws_last_error()));
  return made;
}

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

/// The library's threads and connections. They are never shut down, since a process may exit while
/// a transfer is under way.
class S3Client {
 public:
  S3Client() {
    aws_s3_library_init(allocator_);
    settings_ = read_aws_settings();
    if (settings_.endpoint) parse_endpoint(*settings_.endpoint);

    aws_event_loop_group* loops =
        made_by_aws(aws_event_loop_group_new_default(allocator_, 2, nullptr));
    aws_host_resolver_default_options names{};
    names.max_entries = 8;
    names.el_group = loops;
    aws_client_bootstrap_options network{};
    network.event_loop_group = loops;
    network.host_resolver = made_by_aws(aws_host_resolver_new_default(allocator_, &names));
    aws_credentials_provider_chain_default_options chain{};
    chain.bootstrap = made_by_aws(aws_client_bootstrap_new(allocator_, &network));
    // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the next call fills it
    aws_signing_config_aws signing{};
    aws_s3_init_default_signing_config(
        &signing, cursor_of(settings_.region),
        made_by_aws(aws_credentials_provider_new_chain_default(allocator_, &chain)));
    signing.flags.use_double_uri_encode = 0;

    // These retries take up to about ten seconds. Longer outages are for the caller to sit out.
    aws_exponential_backoff_retry_options retries{};
    retries.el_group = loops;
    retries.max_retries = 6;
    retries.backoff_scale_factor_ms = 150;
    aws_http_connection_monitoring_options stalls{};
    stalls.minimum_throughput_bytes_per_second = 1;
    stalls.allowable_throughput_failure_interval_seconds = 20;

    aws_s3_client_config config{};
    config.region = cursor_of(settings_.region);
    config.client_bootstrap = chain.bootstrap;
    config.signing_config = &signing;
    config.retry_strategy =
        made_by_aws(aws_retry_strategy_new_exponential_backoff(allocator_, &retries));
    config.monitoring_options = &stalls;
    config.compute_content_md5 = AWS_MR_CONTENT_MD5_ENABLED;
    config.part_size = kS3PartBytes;
    config.max_active_connections_override = 20;
    const bool is_plain = view_of(*aws_uri_scheme(&endpoint_)) == "http";
    config.tls_mode = is_plain ? AWS_MR_TLS_DISABLED : AWS_MR_TLS_ENABLED;
    aws_tls_connection_options tls{};
    if (settings_.ca_bundle && !is_plain) {
      aws_tls_connection_options_init_from_ctx(&tls, trusting(*settings_.ca_bundle));
      config.tls_connection_options = &tls;
    }
    client_ = made_by_aws(aws_s3_client_new(allocator_, &config));
  }

  aws_s3_client* get() const { return client_; }
  const aws_uri* endpoint() const { return settings_.endpoint ? &endpoint_ : nullptr; }

  /// Other stores take the bucket in the path. So does AWS if a dot in the name would not match its
  /// certificate.
  std::pair<std::string, std::string> host_and_path(const std::string& bucket) const {
    if (settings_.endpoint) {
      std::string base(view_of(*aws_uri_path(&endpoint_)));
      if (!base.ends_with('/')) base += '/';
      return {std::string(view_of(*aws_uri_authority(&endpoint_))), base + bucket + "/"};
    }
    const std::string host = cat("s3.", settings_.region, ".amazonaws.com",
                                 settings_.region.starts_with("cn-") ? ".cn" : "");
    if (bucket.find('.') != std::string::npos) return {host, "/" + bucket + "/"};
    return {bucket + "." + host, "/"};
  }

 private:
  void parse_endpoint(const std::string& url) {
    const aws_byte_cursor text = cursor_of(url);
    if (!(url.starts_with("http://") || url.starts_with("https://")) ||
        url.find_first_of("@?") != std::string::npos ||
        aws_uri_init_parse(&endpoint_, allocator_, &text) != AWS_OP_SUCCESS) {
      refuse("AWS_ENDPOINT_URL, or the profile's endpoint_url, must have the form ",
             "https://HOST[:PORT] or http://HOST[:PORT]");
    }
  }

  aws_tls_ctx* trusting(const std::string& bundle) const {
    aws_tls_ctx_options options{};
    aws_tls_ctx_options_init_default_client(&options, allocator_);
    if (aws_tls_ctx_options_override_default_trust_store_from_path(
            &options, nullptr, bundle.c_str()) != AWS_OP_SUCCESS) {
      refuse("AWS_CA_BUNDLE: cannot read certificates from ", bundle);
    }
    aws_tls_ctx* context = aws_tls_client_ctx_new(allocator_, &options);
    aws_tls_ctx_options_clean_up(&options);
    return made_by_aws(context);
  }

  aws_allocator* allocator_ = aws_default_allocator();
  AwsSettings settings_;
  aws_uri endpoint_{};
  aws_s3_client* client_ = nullptr;
};

/// One request on its way. The library calls back on its own threads.
class Exchange {
 public:
  explicit Exchange(const S3Request& request) : request_(request) {
    static const aws_input_stream_vtable kReader = {.seek = seek_body,
                                                    .read = read_body,
                                                    .get_status = body_status,
                                                    .get_length = body_length,
                                                    .acquire = [](aws_input_stream*) {},
                                                    .release = [](aws_input_stream*) {}};
    body_.impl = this;
    body_.vtable = &kReader;
  }

  S3Response run(const S3Client& client) {
    struct Operation {
      const char* method;
      const char* name;
      aws_s3_meta_request_type type;
    };
    static constexpr std::array<Operation, 5> kOperations{
        {{.method = "HEAD", .name = "HeadObject", .type = AWS_S3_META_REQUEST_TYPE_DEFAULT},
         {.method = "GET", .name = "GetObject", .type = AWS_S3_META_REQUEST_TYPE_GET_OBJECT},
         {.method = "PUT", .name = "PutObject", .type = AWS_S3_META_REQUEST_TYPE_PUT_OBJECT},
         {.method = "DELETE", .name = "DeleteObject", .type = AWS_S3_META_REQUEST_TYPE_DEFAULT},
         {.method = "GET", .name = "ListObjectsV2", .type = AWS_S3_META_REQUEST_TYPE_DEFAULT}}};
    const Operation& operation = kOperations.at(static_cast<size_t>(request_.kind));
    const Message message = compose(client, operation.method);

    aws_s3_meta_request_options options{};
    options.type = operation.type;
    options.operation_name = cursor_of(operation.name);
    options.message = message.get();
    options.endpoint = client.endpoint();
    options.max_active_connections_override = 4;  // It also bounds the parts that are in memory.
    options.user_data = this;
    options.headers_callback = take_headers;
    options.body_callback = take_body;
    options.finish_callback = take_result;
    options.shutdown_callback = [](void* self) {
      // Moved, because the waiting thread may destroy the exchange before this call has returned.
      std::promise<void>(std::move(of(self).ended_)).set_value();
    };
    const std::future<void> ended = ended_.get_future();
    aws_s3_meta_request_release(
        made_by_aws(aws_s3_client_make_meta_request(client.get(), &options)));
    ended.wait();
    if (unreadable_) std::rethrow_exception(unreadable_);
    if (response_.status == 0) {
      response_.problem += cat(" (", client.host_and_path(request_.bucket).first, ")");
    }
    return std::move(response_);
  }

 private:
  using Message = std::unique_ptr<aws_http_message, decltype(&aws_http_message_release)>;

  static Exchange& of(void* self) { return *static_cast<Exchange*>(self); }

  Message compose(const S3Client& client, const char* method) {
    auto [host, target] = client.host_and_path(request_.bucket);
    target += percent_encoded(request_.key, /*is_path=*/true);
    for (char separator = '?'; const auto& [name, value] : request_.query) {
      target +=
          cat(std::exchange(separator, '&'), name, "=", percent_encoded(value, /*is_path=*/false));
    }
    Message message(made_by_aws(aws_http_message_new_request(aws_default_allocator())),
                    aws_http_message_release);
    aws_http_message_set_request_method(message.get(), cursor_of(method));
    aws_http_message_set_request_path(message.get(), cursor_of(target));
    HttpFields headers = request_.headers;
    headers["Host"] = host;
    if (request_.body != nullptr) {
      headers["Content-Length"] = cat(request_.length);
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
    self.sent_ = static_cast<uint64_t>(offset) + (basis == AWS_SSB_END ? self.request_.length : 0);
    return AWS_OP_SUCCESS;
  }

  static int read_body(aws_input_stream* stream, aws_byte_buf* into) {
    Exchange& self = of(stream->impl);
    const size_t count = std::min(into->capacity - into->len, self.request_.length - self.sent_);
    try {
      self.request_.body->read(self.sent_,
                               {reinterpret_cast<char*>(into->buffer) + into->len, count});
    } catch (...) {
      self.unreadable_ = std::current_exception();
      return aws_raise_error(AWS_IO_STREAM_READ_FAILED);
    }
    self.sent_ += count;
    into->len += count;
    kick_watchdog();
    return AWS_OP_SUCCESS;
  }

  static int body_status(aws_input_stream* stream, aws_stream_status* status) {
    const Exchange& self = of(stream->impl);
    *status = {.is_end_of_stream = self.sent_ == self.request_.length, .is_valid = true};
    return AWS_OP_SUCCESS;
  }

  static int body_length(aws_input_stream* stream, int64_t* length) {
    *length = static_cast<int64_t>(of(stream->impl).request_.length);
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
    const std::span<char> into = exchange.request_.into;
    uint64_t& received = exchange.response_.received;
    if (into.empty()) exchange.response_.body += view_of(*body);
    if (received < into.size()) view_of(*body).copy(&into[received], into.size() - received);
    received += body->len;
    return AWS_OP_SUCCESS;
  }

  static void take_result(aws_s3_meta_request* request, const aws_s3_meta_request_result* result,
                          void* self) {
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
    const std::string code = error.child("Error").child_value("Code");
    response.problem = response.status >= 300 ? cat("status ", response.status)
                                              : aws_error_str(result->error_code);
    if (!code.empty()) response.problem.insert(0, code + ", ");
    if (result->error_code == AWS_AUTH_SIGNING_NO_CREDENTIALS) {
      response.problem =
          "there are no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
          "AWS_PROFILE";
      response.is_refusal = true;
    } else if (response.status == 301 || code == "AuthorizationHeaderMalformed") {
      response.problem +=
          "; set AWS_REGION to the bucket's region " + response.headers["x-amz-bucket-region"];
      response.is_refusal = true;
    } else if (response.status == 401 || response.status == 403) {
      response.problem +=
          "; the credentials must be valid, and allow listing, reading, writing and deleting there";
      response.is_refusal = true;
    } else {
      response.is_refusal = code == "NoSuchBucket" || code == "InvalidBucketName";
    }
  }

  const S3Request& request_;
  aws_input_stream body_{};
  uint64_t sent_ = 0;
  std::exception_ptr unreadable_;
  S3Response response_;
  std::promise<void> ended_;
};

}  // namespace

S3Response send_to_s3(const S3Request& request) {
  static const S3Client& client = *new S3Client;
  return Exchange(request).run(client);
}

}  // namespace cairn
