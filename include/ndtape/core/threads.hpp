#pragma once

namespace ndtape {

/// Sets how many threads an op on large arrays may use, for the whole process. The default is OMP_NUM_THREADS,
/// or else the number of cores that the process may use.
void set_num_threads(int count);

/// How many threads an op on large arrays may use.
int num_threads();

}  // namespace ndtape
