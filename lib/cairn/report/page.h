#pragma once

#include <string>
#include <string_view>

#include "cairn/core/json.h"

namespace cairn {

/// Returns an HTML page that needs no other file, in which page.js draws `data`: the `runs` of a
/// report, or the `sweep` of learning rates.
std::string make_page(const Json& data);

/// Returns the source of plotly.js, or refuses in a build without it.
std::string_view plotly_source();

}  // namespace cairn
