#include "cairn/formats/image.h"

namespace cairn {

Image decode_tiff(std::string_view /*bytes*/, WhiteLevel /*white*/) {
  fail("this build reads no TIFF; install libtiff and build again");
}

}  // namespace cairn
