#include "cairn/formats/raster.h"

namespace cairn {

Image decode_tiff(std::string_view /*bytes*/, WhiteLevel /*white*/) {
  fail("this build reads no TIFF; install libtiff and build again");
}

Raster decode_tiff_raster(std::string_view bytes, ChannelHint /*channels*/) {
  return raster_of(decode_tiff(bytes));
}

}  // namespace cairn
