# The site configuration lies here, so that `lit build/test` finds the tests of test/lit.
file(RELATIVE_PATH source_from_here ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/lit)
configure_file(lit/lit.site.cfg.py.in lit.site.cfg.py @ONLY)
add_subdirectory(unit/Runtime)
add_subdirectory(unit/Analysis)

option(QGEMM_BUILD_FUZZERS "Build libFuzzer targets for the parsers" OFF)
if(QGEMM_BUILD_FUZZERS)
  add_subdirectory(fuzz)
endif()
