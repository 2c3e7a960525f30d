// Users' kernels run in this process on `host`, where a stray access is a fault like any other.
#pragma once

namespace kjit::cli {

// From now on, a fault first says on stderr that a kernel may be its cause. It then takes its usual course,
// so debuggers, core dumps and sanitizers still see it.
void explain_faults();

}  // namespace kjit::cli
