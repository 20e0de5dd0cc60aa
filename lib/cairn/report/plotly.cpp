#include "cairn/report/page.h"

// NOLINTNEXTLINE(portability-no-assembler): C++20 has no other way to embed a file of this size
asm(".pushsection .rodata\n"
    "cairn_plotly: .incbin \"" CAIRN_PLOTLY
    "\"\n"
    ".byte 0\n"
    ".popsection");
// NOLINTNEXTLINE(modernize-avoid-c-arrays): the label above
extern "C" [[gnu::visibility("hidden")]] const char cairn_plotly[];

std::string_view cairn::plotly_source() {
  return cairn_plotly;
}
