#pragma once

// ndtape does not link OpenMP. These are null unless the host program, or its OpenBLAS, does.
extern "C" {
[[gnu::weak]] int omp_in_parallel() noexcept;
[[gnu::weak]] int omp_get_max_threads() noexcept;
[[gnu::weak]] void omp_set_num_threads(int count) noexcept;
}
