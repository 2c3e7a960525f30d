// Stable: the steps that the built-in ops apply to their f32 results, in kj::epilogue.
#pragma once

#include "epilogue/steps.h"
