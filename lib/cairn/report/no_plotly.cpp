#include "cairn/core/error.h"
#include "cairn/report/page.h"

std::string_view cairn::plotly_source() {
  refuse(
      "this build draws no pages; install plotly, set CAIRN_PLOTLY to its plotly.min.js, and build "
      "again");
}
