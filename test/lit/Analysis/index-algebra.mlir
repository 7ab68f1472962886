// Runs the checks of IndexAlgebra.cpp. Each prints its first failures.
// RUN: qgemm-test-index-algebra wgmma
// RUN: qgemm-test-index-algebra coarsen
// RUN: qgemm-test-index-algebra runs
// RUN: qgemm-test-index-algebra bounds
