#include "cairn/report/page.h"

#include "cairn/core/text.h"

namespace cairn {
namespace {

constexpr const char* kPageStart =
#include "page.html.inc"
    ;
constexpr const char* kPageScript =
#include "page.js.inc"
    ;

}  // namespace

std::string make_page(const Json& data) {
  // No name in the data can then end its element.
  std::string escaped;
  for (const char character : json_text(data)) {
    escaped += character == '<' ? std::string_view("\\u003c") : std::string_view(&character, 1);
  }
  return cat(kPageStart, R"(<script id="data" type="application/json">)", escaped,
             "</script>\n<script>", plotly_source(), "</script>\n<script>", kPageScript,
             "</script>\n");
}

}  // namespace cairn
