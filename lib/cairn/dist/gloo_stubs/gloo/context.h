#pragma once

#include "gloo_declarations.h"
