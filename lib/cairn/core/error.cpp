#include "cairn/core/error.h"

#include <system_error>

#include "cairn/core/host.h"

namespace cairn {

Failure describe_failure(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const PeerError& e) {
    return {.code = e.code(), .message = e.what(), .caused_by_peer = true};
  } catch (const Error& e) {
    return {.code = e.code(), .message = e.what()};
  } catch (const std::exception& e) {
    const std::string text = e.what();
    if (environment_variable("CAIRN_TRACE")) return {.message = text};
    return {.message = text.substr(0, text.find("\nException raised from"))};
  } catch (...) {
    return {.message = "an exception of unknown type"};
  }
}

std::string system_message(int error_number) {
  return std::generic_category().message(error_number);
}

}  // namespace cairn
